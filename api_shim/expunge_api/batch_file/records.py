"""Splits delimited text into records, each with the lines that it came from."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

from expunge_api.batch_file.rows import MAX_ROW_CHARS, BadFile, too_long

_PADDED_QUOTE = re.compile(r'"(?:[^\S\n]|(?<=\s"))')


class Record(NamedTuple):
    line: int
    cells: list[str]
    source: list[str]  # the lines that it was read from


def trimmed(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def first_cells(lines: list[str], delimiter: str) -> list[str]:
    """The cells of the record that starts on the first line, if there is one: a title need not be valid CSV."""
    with suppress(BadFile, StopIteration):
        line, cells, _ = next(read_records(lines, delimiter, 1))
        return cells if line == 1 else []
    return []


def read_records(lines: Iterable[str], delimiter: str, number: int) -> Iterator[Record]:
    """The records that have a filled cell. Only the strict reader notices an unclosed quote."""
    source: list[str] = []
    pad, mark = rf"[^\S\n{delimiter}]", re.escape(delimiter)
    quoted = re.compile(rf'(?<![^{mark}]){pad}*+("(?:[^"]++|"")*+"?)(?:{pad}++(?={mark}|$))?')

    def unpadded() -> Iterator[str]:
        # The strict reader allows no space outside quotes. It asks for a record's second line only inside a quoted
        # cell, so a quote put in front lets the pattern see that line as the reader will.
        size = 0
        for line in lines:
            reopen = '"' if source else ""
            size = len(line) + (size if source else 0)
            if size > MAX_ROW_CHARS:
                raise too_long(number)
            source.append(line)
            yield quoted.sub(itemgetter(1), reopen + line)[len(reopen) :] if _PADDED_QUOTE.search(line) else line

    try:
        for cells in csv.reader(unpadded(), delimiter=delimiter, strict=True):
            if "".join(cells).strip():
                yield Record(number, cells, source)
            number += len(source)
            source = []
    except csv.Error:
        cause = "a quote is not closed, or text follows the closing quote"
        raise BadFile(f'line {number}: {cause}; write a quote inside a quoted cell as ""') from None
