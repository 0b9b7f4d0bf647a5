"""What every reader of a batch file gives: rows, or the reason why the whole file is refused."""

FIELDS = ("kind", "user_id", "agent_id", "graph_id", "edge_id", "node_id", "episode_id", "reference", "dry_run")
MAX_ROW_CHARS = 131_072  # the csv module's limit on a cell; it also keeps every parser call to a few milliseconds

Parsed = tuple[int, dict[str, object], str | None]  # line, fields, problem


class BadFile(Exception):
    """The whole file is refused; the text names the line, the cause and any remedy."""

    def __init__(self, message: str, code: str = "INVALID_FILE") -> None:
        super().__init__(message)
        self.code = code


def too_long(line: int) -> BadFile:
    return BadFile(f"line {line}: the row is longer than {MAX_ROW_CHARS:,} characters, or a quote is not closed")


def shown(name: str) -> str:
    """A caller's name for something, short and escaped enough for a message."""
    return repr(name if len(name) <= 60 else name[:60] + "…")
