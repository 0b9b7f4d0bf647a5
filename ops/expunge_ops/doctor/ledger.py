"""Whether Redis keeps every job that it has acknowledged."""

from contextlib import suppress
from typing import Any

from redis import Redis, ResponseError

from expunge.ledger.scripts import CONNECTION, check_durability
from expunge.settings import LedgerSettings
from expunge_ops.doctor.report import Report

# A Redis that syncs once a second can pass one probe by luck, but not several in a row.
PROBES = 3


def check_ledger(report: Report, settings: LedgerSettings) -> None:
    redis: Any
    with Redis.from_url(settings.redis_url, single_connection_client=True, **CONNECTION) as redis:
        check_durability(redis.info())
        syncs = _syncs_each_write(redis, f"{settings.redis_prefix}:doctor")
    if syncs is None:
        report.warn("Redis allows neither CONFIG nor WAITAOF. Make sure that it has `appendfsync always`.")
    elif syncs:
        report.ok("Redis syncs every write to its append-only file, and evicts nothing.")
    else:
        report.fail("A power cut would lose accepted jobs. Set `appendfsync always`.")


def _syncs_each_write(redis: Any, key: str) -> bool | None:
    with suppress(ResponseError, KeyError):
        return bool(redis.config_get("appendfsync")["appendfsync"] == "always")
    with suppress(ResponseError):
        return all(redis.set(key, "", px=1000) and redis.waitaof(1, 0, 50)[0] for _ in range(PROBES))
    return None
