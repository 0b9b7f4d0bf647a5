"""Finds the header of a delimited file, and checks that its columns have one reading."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NoReturn

from expunge_api.batch_file.columns import key_of, mappings, near_miss
from expunge_api.batch_file.records import first_cells, read_records, trimmed
from expunge_api.batch_file.rows import FIELDS, MAX_ROW_CHARS, BadFile, shown

ID_LIKE = re.compile(r"[\d@]")
_IDS = tuple(field for field in FIELDS if field.endswith("_id"))
_DELIMITERS = ",;\t"
_HEAD_LINES = 100  # far more than any export's titles
_MAX_COLUMNS = 2_000  # ticket systems export hundreds; each costs a check for near misses
_SEP_LINE = re.compile(r'"?sep=([,;\t|])[\s",;|]*', re.IGNORECASE)


class Header:
    """`records` are those below it."""

    def __init__(self, lines: Iterator[str], columns: Sequence[str]) -> None:
        mapped = mappings(columns)
        meanings = {key_of(field): field for field in FIELDS} | {key: field for key, (field, _) in mapped.items()}
        self.id_keys = {key for key, field in meanings.items() if field in _IDS}
        head = _head(lines)
        declared = next((match[1] for match in map(_SEP_LINE.fullmatch, head) if match), None)
        start, self.delimiter = _find_header(head, declared or _DELIMITERS, self.id_keys) or _no_header(head, mapped)
        self.records = read_records(chain(head[start:], lines), self.delimiter, start + 1)
        self.line, cells, _ = next(self.records)
        self.names = trimmed(cells)
        self.keys = [key_of(name) for name in self.names]
        self.used = {index: meanings[key] for index, key in enumerate(self.keys) if meanings.get(key) in FIELDS}
        self.ids = [index for index, field in self.used.items() if field in _IDS]
        self.scope_end = max(index for index, field in self.used.items() if field != "reference")
        self.undecided = not declared and len(cells) == 1  # a single column shows no delimiter
        self.titles = {line.strip() for line in head[:start]}
        self.ignored = [name for index, name in enumerate(self.names) if name and index not in self.used]
        self._check_columns(mapped)
        self._check_titles(head[:start])

    def _check_columns(self, mapped: dict[str, tuple[str, str]]) -> None:
        at = f"line {self.line}:"
        if len(self.names) > _MAX_COLUMNS:
            raise BadFile(f"{at} the header has more than {_MAX_COLUMNS:,} columns; export fewer")
        for key, (_, name) in mapped.items():
            if key not in self.keys:
                raise BadFile(f"{at} the header has no column {shown(name)}; correct the column mapping")
        seen: dict[str, str] = {}
        for index, field in self.used.items():
            if field in seen:
                both = f"{shown(seen[field])} and {shown(self.names[index])}"
                raise BadFile(f"{at} two columns, {both}, give {field}; remove one, or pass column=ignore:<header>")
            seen[field] = self.names[index]
        for name in self.ignored:
            if key_of(name) not in mapped and (meant := near_miss(name, seen)):
                raise BadFile(
                    f"{at} the column {shown(name)} may mean {meant}, and ignoring it could erase more than was asked; "
                    f"pass column={meant}:{name[:60]} to use it, or column=ignore:{name[:60]}"
                )

    def _check_titles(self, titles: list[str]) -> None:
        """Sorting a file moves rows above its header, where they would be skipped without a word."""
        for number, title in enumerate(titles, 1):
            cells = trimmed(first_cells([title], self.delimiter))
            ids = "".join(cells[index] for index in self.ids if index < len(cells))
            spaced = any(" " in cell or cell.endswith(":") for index, cell in enumerate(cells) if index in self.used)
            filled = len(cells) > 1 if len(self.names) > 1 else ID_LIKE.search(ids)
            if ids and filled and not spaced and not _SEP_LINE.fullmatch(title):
                raise BadFile(f"line {number}: a row stands above the header on line {self.line}; move or remove it")


def _head(lines: Iterator[str]) -> list[str]:
    head: list[str] = []
    for line in islice(lines, _HEAD_LINES):
        head.append(line)
        if sum(map(len, head)) > MAX_ROW_CHARS:
            break
    return head


def _find_header(head: list[str], delimiters: str, id_keys: set[str]) -> tuple[int, str] | None:
    """The index of the first line that names an id column, and the delimiter with which it does."""
    for start in (index for index, line in enumerate(head) if line.strip()):
        readings = {delimiter: first_cells(head[start:], delimiter) for delimiter in delimiters}
        fits = {delimiter: cells for delimiter, cells in readings.items() if id_keys.intersection(map(key_of, cells))}
        if len({tuple(trimmed(cells)) for cells in fits.values()}) > 1:
            either = " or ".join(map(repr, fits))
            raise BadFile(f"line {start + 1}: the delimiter could be {either}; name it in a first line such as sep=;")
        if fits:
            return start, max(fits, key=lambda delimiter: len(fits[delimiter]))
    return None


def _no_header(head: list[str], mapped: dict[str, tuple[str, str]]) -> NoReturn:
    if not "".join(head).strip() and len(head) < _HEAD_LINES:
        raise BadFile("line 1: the file is empty")
    names = ", ".join([*(shown(name) for field, name in mapped.values() if field in _IDS), *_IDS])
    raise BadFile(
        f"line 1: no header with an id column ({names}) in the first {_HEAD_LINES} lines; add one, separated "
        "by commas, semicolons or tabs, or map a column, as in column=user_id:Customer"
    )
