"""Reads a batch from delimited text as people and spreadsheets save it. What has two readings is refused."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple, NoReturn

FIELDS = ("kind", "user_id", "agent_id", "graph_id", "edge_id", "node_id", "episode_id", "reference", "dry_run")
MAX_ROW_CHARS = 131_072  # the csv module's limit on a cell; it also keeps every parser call to a few milliseconds

_IDS = tuple(field for field in FIELDS if field.endswith("_id"))
_DELIMITERS = ",;\t"
_HEAD_LINES = 100  # far more than any export's titles
_MAX_COLUMNS = 2_000  # ticket systems export hundreds; each costs a check for near misses
_SEP_LINE = re.compile(r'"?sep=([,;\t|])[\s",;|]*', re.IGNORECASE)
_PADDED_QUOTE = re.compile(r'"(?:[^\S\n]|(?<=\s"))')
_ID_LIKE = re.compile(r"[\d@]")
_MANGLED = re.compile(r'[+-]?\d+([.,]\d+E[+-]?|E[+-])\d+|\d{3,}\.0|#(N/A|NAME\?|[A-Z/0]+!|#+)|=".*"', re.IGNORECASE)
_TOTAL = re.compile(r"[\s\",;]*+(grand |sub)?totals?:?\s*+[\",;\t]", re.IGNORECASE)
# What else people call the columns that narrow or disarm a job, and the words that they put around those names.
_ALIASES = {
    "kind": ("kind",),
    "user_id": ("user",),
    "agent_id": ("agent", "assistant", "bot"),
    "graph_id": ("graph", "namespace"),
    "edge_id": ("edge", "fact"),
    "node_id": ("node",),
    "episode_id": ("episode",),
    "dry_run": ("dry", "dryrun", "simulate", "testrun"),
}
_FILLER = re.compile(r"\b(ids?|uuid|identifier|name|key|slug|ai|memory|target|job|is|only|mode|flag|optional|y|n)\b")
_ORDINARY = {"username", "userip", "noteid", "codeid", "modeid"}

Parsed = tuple[int, dict[str, object], str | None]  # line, fields, problem


class BadFile(Exception):
    """The whole file is refused; the text names the line, the cause and any remedy."""

    def __init__(self, message: str, code: str = "INVALID_FILE") -> None:
        super().__init__(message)
        self.code = code


class _Record(NamedTuple):
    line: int
    cells: list[str]
    source: list[str]  # the lines that it was read from


def too_long(line: int) -> BadFile:
    return BadFile(f"line {line}: the row is longer than {MAX_ROW_CHARS:,} characters, or a quote is not closed")


def shown(name: str) -> str:
    """A caller's name for something, short and escaped enough for a message."""
    return repr(name if len(name) <= 60 else name[:60] + "…")


class Sheet:
    """The header of a delimited file, and the rows below it."""

    def __init__(self, lines: Iterator[str], columns: Sequence[str]) -> None:
        mapped = _mappings(columns)
        meanings = {_key(field): field for field in FIELDS} | {key: field for key, (field, _) in mapped.items()}
        self._id_keys = {key for key, field in meanings.items() if field in _IDS}
        head = _head(lines)
        declared = next((match[1] for match in map(_SEP_LINE.fullmatch, head) if match), None)
        start, self._delimiter = _find_header(head, declared or _DELIMITERS, self._id_keys) or _no_header(head, mapped)
        self._records = _records(chain(head[start:], lines), self._delimiter, start + 1)
        self._line, cells, _ = next(self._records)
        self._names = _trimmed(cells)
        self._keys = [_key(name) for name in self._names]
        self._used = {index: meanings[key] for index, key in enumerate(self._keys) if meanings.get(key) in FIELDS}
        self._ids = [index for index, field in self._used.items() if field in _IDS]
        self._scope_end = max(index for index, field in self._used.items() if field != "reference")
        self._undecided = not declared and len(cells) == 1  # a single column shows no delimiter
        self._titles = {line.strip() for line in head[:start]}
        self.ignored = [name for index, name in enumerate(self._names) if name and index not in self._used]
        self._check_columns(mapped)
        self._check_titles(head[:start])

    def _check_columns(self, mapped: dict[str, tuple[str, str]]) -> None:
        at = f"line {self._line}:"
        if len(self._names) > _MAX_COLUMNS:
            raise BadFile(f"{at} the header has more than {_MAX_COLUMNS:,} columns; export fewer")
        for key, (_, name) in mapped.items():
            if key not in self._keys:
                raise BadFile(f"{at} the header has no column {shown(name)}; correct the column mapping")
        seen: dict[str, str] = {}
        for index, field in self._used.items():
            if field in seen:
                both = f"{shown(seen[field])} and {shown(self._names[index])}"
                raise BadFile(f"{at} two columns, {both}, give {field}; remove one, or pass column=ignore:<header>")
            seen[field] = self._names[index]
        for name in self.ignored:
            if _key(name) not in mapped and (meant := _near_miss(name, seen)):
                raise BadFile(
                    f"{at} the column {shown(name)} may mean {meant}, and ignoring it could erase more than was asked; "
                    f"pass column={meant}:{name[:60]} to use it, or column=ignore:{name[:60]}"
                )

    def _check_titles(self, titles: list[str]) -> None:
        """Sorting a file moves rows above its header, where they would be skipped without a word."""
        for number, title in enumerate(titles, 1):
            cells = _trimmed(_first_cells([title], self._delimiter))
            ids = "".join(cells[index] for index in self._ids if index < len(cells))
            spaced = any(" " in cell or cell.endswith(":") for index, cell in enumerate(cells) if index in self._used)
            filled = len(cells) > 1 if len(self._names) > 1 else _ID_LIKE.search(ids)
            if ids and filled and not spaced and not _SEP_LINE.fullmatch(title):
                raise BadFile(f"line {number}: a row stands above the header on line {self._line}; move or remove it")

    def rows(self, limit: int) -> list[Parsed]:
        """The first `limit` rows."""
        read = [(self._row(record), len(record.cells)) for record in islice(filter(self._is_row, self._records), limit)]
        if all(self._used.get(index, "reference") != "reference" for index in range(self._scope_end)):
            return [row for row, _ in read]
        # Free text stands before an id. If the last column is empty, an unquoted delimiter in that text shifts the id
        # and looks just like a trailing delimiter, except that the other rows have none.
        usual = min((count for _, count in read if count >= len(self._names)), default=len(self._names))
        shifted = "the row has more cells than the other rows; quote any cell that contains the delimiter"
        return [(row[0], {}, row[2] or shifted) if count > usual else row for row, count in read]

    def _is_row(self, record: _Record) -> bool:
        """False for the titles and header of a second export in the same file."""
        line, cells, source = record
        if source[0].strip() in self._titles:
            return False
        first = cells[self._ids[0]] if self._ids[0] < len(cells) else ""
        if _ID_LIKE.search(first) and _key(first) not in self._id_keys:
            return True
        if self._id_keys.isdisjoint(_key("\0".join(cells)).split("\0")):
            return True
        names = _trimmed(cells)
        # In a single column nothing but the spelling tells the header `Customer` from the user `customer`.
        if names == self._names or (len(names) > 1 and [_key(name) for name in names] == self._keys):
            return False
        raise BadFile(f"line {line}: a second header differs from that on line {self._line}; send each table alone")

    def _row(self, record: _Record) -> Parsed:
        line, cells, _ = record
        fields: dict[str, object] = {
            field: text for index, field in self._used.items() if index < len(cells) and (text := cells[index].strip())
        }
        if problem := self._misshapen(record):
            # A reference from a shifted row may be the text of an ignored column, unless it comes first.
            return line, {"reference": cells[0].strip()} if self._used.get(0) == "reference" else {}, problem
        return line, fields, self._damaged(cells)

    def _misshapen(self, record: _Record) -> str | None:
        line, cells, source = record
        width = len(self._names)
        if len(cells) > width and "".join(cells[width:]).strip():
            return "the row has more cells than the header; quote any cell that contains the delimiter"
        if len(cells) <= self._scope_end:
            return f"the row ends before its {self._used[self._scope_end]} cell; give every cell, even an empty one"
        if len(cells) < width and not source[-1].endswith("\n"):
            return "the file ends in the middle of this row, and may have been cut short"
        if len(source) > 1 and _are_rows(source, self._delimiter, len(cells)):
            return f"a pair of quotes joins lines {line} to {line + len(source) - 1}, which look like separate rows"
        if self._undecided and source[0].lstrip()[0] != '"' and re.search("[;\t]", cells[0].strip()):
            return "the row has a semicolon or a tab, but the header has one column; quote the id if that is part of it"
        if len(cells) > 1 and _TOTAL.match(source[0]):
            return "the row looks like a spreadsheet's total; remove it"
        return None

    def _damaged(self, cells: list[str]) -> str | None:
        for index in self._ids:
            text = cells[index].strip()
            if "\n" in text:
                return f"{self._used[index]} has a line break in it; look for a stray quote that has joined rows"
            if _MANGLED.fullmatch(text):
                cause = f"{self._used[index]} {shown(text)} looks mangled by a spreadsheet"
                return f"{cause}; export the column as text, or send the row as JSON if the id is right"
        return None


def _key(name: str) -> str:
    return "".join(name.casefold().replace("_", "").replace("-", "").split())


def _trimmed(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _mappings(columns: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The field and the header of each mapping, by the header's key."""
    mapped: dict[str, tuple[str, str]] = {}
    for column in columns:
        field, _, name = (part.strip() for part in column.partition(":"))
        if field not in (*FIELDS, "ignore") or not _key(name):
            choices = ", ".join(FIELDS)
            raise BadFile(f"column mapping {shown(column)}: write <field>:<header>, with one of {choices} or ignore")
        if mapped.setdefault(_key(name), (field, name))[0] != field:
            raise BadFile(f"column mapping {shown(column)}: that header is already mapped to another field")
    return mapped


def _near_miss(name: str, given: dict[str, str]) -> str | None:
    """The field that an unused header may have been meant for."""
    words = " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name[:100]).casefold()))
    letters, core = _key(words), _key(_FILLER.sub("", words))
    if letters in _ORDINARY:
        return None
    for field, aliases in _ALIASES.items():
        if letters == _key(field):
            return field
        if field in given:  # `Agent name` beside `Agent ID` only describes it
            continue
        spaced = field.replace("_", " ?")
        named = core.removesuffix("s") in aliases or ("_" in field and re.search(rf"\b{spaced}s?\b", words))
        # One slip away from a four-letter word lie too many real ones, such as `Note`.
        if named or _one_slip(letters, _key(field)) or any(len(a) > 4 and _one_slip(core, a) for a in aliases):
            return field
    return None


def _one_slip(one: str, other: str) -> bool:
    """Whether a letter added, dropped, changed or moved makes the two words the same."""

    def shortened(word: str) -> set[str]:
        return {word[:index] + word[index + 1 :] for index in range(len(word) + 1)}

    return abs(len(one) - len(other)) <= 1 and not shortened(one).isdisjoint(shortened(other))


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
        readings = {delimiter: _first_cells(head[start:], delimiter) for delimiter in delimiters}
        fits = {delimiter: cells for delimiter, cells in readings.items() if id_keys.intersection(map(_key, cells))}
        if len({tuple(_trimmed(cells)) for cells in fits.values()}) > 1:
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


def _first_cells(lines: list[str], delimiter: str) -> list[str]:
    """The cells of the record that starts on the first line, if there is one: a title need not be valid CSV."""
    with suppress(BadFile, StopIteration):
        line, cells, _ = next(_records(lines, delimiter, 1))
        return cells if line == 1 else []
    return []


def _records(lines: Iterable[str], delimiter: str, number: int) -> Iterator[_Record]:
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
                yield _Record(number, cells, source)
            number += len(source)
            source = []
    except csv.Error:
        cause = "a quote is not closed, or text follows the closing quote"
        raise BadFile(f'line {number}: {cause}; write a quote inside a quoted cell as ""') from None


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether each line of a record would be a whole row. Prose, unlike a row, has a space after its commas."""
    whole = all(line.count(delimiter) == width - 1 for line in lines if line.strip())
    return width > 1 and whole and not any(delimiter + " " in line for line in lines[1:])
