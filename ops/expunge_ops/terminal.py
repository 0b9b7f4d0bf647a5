"""How the commands show things."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from expunge.jobs import Counts

PLAIN_LINE_EVERY = 5  # seconds


def printable(text: str) -> str:
    """Callers' text must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counts_text(counts: Counts) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts if count) or "nothing"


@contextmanager
def progress(what: str) -> Iterator[Callable[[int, int], None]]:
    """Takes (done, total): a bar on a terminal, and a plain line now and then elsewhere."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

        columns = what, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(what, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    printed = -float("inf")

    def line(done: int, total: int) -> None:
        nonlocal printed
        if done == total or time.monotonic() - printed > PLAIN_LINE_EVERY:
            printed = time.monotonic()
            typer.echo(f"{what} {done:,} of {total:,}", err=True)

    yield line
