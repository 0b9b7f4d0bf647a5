"""The command's exit codes."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    BAD_ROWS = 3
    FAILED_JOBS = 4
    TIMEOUT = 5
