"""JSON log lines on standard error. They hold job ids, and never a user id or memory text."""

import logging
import os
import traceback
from contextlib import suppress

import orjson
import structlog

# A library says the same thing at each try for as long as an outage lasts.
REPEAT_AFTER = 300


class _Stderr:
    """Writes with no lock, so that a process forked in the middle of a line cannot inherit one that is held."""

    def info(self, line: bytes) -> None:
        with suppress(OSError):
            os.write(2, line + b"\n")

    warning = error = info


class _Libraries(logging.Handler):
    """Passes on a library's message template alone: its arguments can quote ids and values."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, int], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        place = record.pathname, record.lineno
        if record.created < self._quiet_until.get(place, 0):
            return
        self._quiet_until[place] = record.created + REPEAT_AFTER
        error = record.exc_info[1] if record.exc_info else None
        fields = {"logger": record.name, "message": str(record.msg), **(describe(error) if error else {})}
        structlog.get_logger().warning("library_warning", **fields)


def describe(error: BaseException) -> dict[str, object]:
    """An exception's type and place, without its message."""
    frames = traceback.extract_tb(error.__traceback__)[-8:]
    return {"exception": type(error).__name__, "stack": [f"{frame.name}:{frame.lineno}" for frame in frames]}


def configure() -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.JSONRenderer(orjson.dumps),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # These format values into the template itself.
    for name in ("neo4j", "urllib3", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
