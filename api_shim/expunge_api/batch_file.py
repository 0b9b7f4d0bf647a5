"""Turns the body of a batch into rows. It checks the file's shape; the job model checks what each row asks for.

The body is decoded and parsed a piece at a time: one emoji makes a whole decoded body four times its size, and one call
that parses it all would hold the GIL against the API's other requests.
"""

import codecs
import io
import json
import re
from collections.abc import Iterator, Sequence
from email.message import Message
from itertools import islice
from typing import NamedTuple, TextIO

from expunge_api.batch_csv import FIELDS, MAX_ROW_CHARS, BadFile, Parsed, Sheet, shown, too_long

__all__ = ["FIELDS", "BadFile", "Row", "Table", "read_batch"]

_CSV_TYPES = ("text/csv", "application/csv", "text/tab-separated-values")
_LINES_TYPES = (
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/x-jsonl",
    "application/jsonlines",
    "application/x-jsonlines",
    "text/jsonl",
)
_TYPES = (*_CSV_TYPES, "application/json", *_LINES_TYPES)
# Python counts these as text encodings, but they rewrite plain ASCII, and so would change ids.
_NOT_CHARSETS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7", "undefined"}
_NAME_THE_ENCODING = "name the file's encoding with `charset` in Content-Type, or with `--encoding`"
_MAX_LINES = 2_000_000  # blank lines are no rows, but take time; a spreadsheet has at most 1,048,576
_JSON = json.JSONDecoder(object_pairs_hook=tuple)  # pairs keep the duplicate keys that a dict would hide
# Text pasted from a ticket or a chat brings its Markdown fence, which a single column would take for an id.
_FENCES = ("```", "```\n", "```csv\n", "```json\n", "```jsonl\n")
_NOT_SPACE = re.compile(r"[^ \t\n]")
_SURROGATE = re.compile("[\ud800-\udfff]")

# Decoding runs ahead of reading. A NUL, which is refused anyway, carries a bad byte to the line where it stands.
codecs.register_error("expunge_nul", lambda error: ("\0", getattr(error, "end", 0)))


class Row(NamedTuple):
    number: int  # position among the batch's rows, from 1; header, title and blank rows are not counted
    line: int  # where it starts in the file; for a JSON array, its position
    fields: dict[str, object]  # only names in FIELDS; for CSV, trimmed text with empty cells left out
    problem: str | None  # why this row alone is unusable; `fields` then holds at most `reference`


class Table(NamedTuple):
    rows: list[Row]
    ignored_columns: list[str]  # CSV headers that were not used; their cells are never kept


def read_batch(body: bytes, content_type: str, columns: Sequence[str] = (), max_rows: int = 100_000) -> Table:
    """Read a body by its raw Content-Type and its `field:Header` mappings, or raise BadFile."""
    header = Message()
    header["Content-Type"] = content_type
    media_type = header.get_content_type()
    if media_type not in _TYPES:
        message = f"Content-Type {shown(content_type)} is not supported; send one of {', '.join(_TYPES)}"
        raise BadFile(message, "UNSUPPORTED_MEDIA_TYPE")
    try:
        parsed, ignored = _parse(_open(body, header.get_content_charset("utf-8")), media_type, columns, max_rows + 1)
    except UnicodeError:  # UTF-16 and UTF-32 raise this whatever the error handler
        raise BadFile("line 1: no byte-order mark; name the byte order in the charset, as in utf-16-le") from None
    if not parsed:
        raise BadFile("line 1: the file has no rows")
    if len(parsed) > max_rows:
        raise BadFile(f"line {parsed[-1][0]}: a batch has at most {max_rows:,} rows; split the file", "TOO_MANY_ROWS")
    return Table([_row(number, *row) for number, row in enumerate(parsed, 1)], ignored)


def _parse(text: TextIO, media_type: str, columns: Sequence[str], limit: int) -> tuple[list[Parsed], list[str]]:
    if media_type in _CSV_TYPES:
        sheet = Sheet(_lines(text), columns)
        return sheet.rows(limit), sheet.ignored
    if columns:
        raise BadFile("column mappings are for CSV only; in JSON, give the keys the fields' own names")
    rows = _json_lines(_lines(text)) if media_type in _LINES_TYPES else _JsonArray(text).rows()
    return list(islice(rows, limit)), []


def _row(number: int, line: int, fields: dict[str, object], problem: str | None) -> Row:
    if problem:
        reference = fields.get("reference")
        fields = {"reference": reference} if reference and isinstance(reference, str) else {}
    return Row(number, line, fields, problem)


def _open(body: bytes, charset: str) -> TextIO:
    """The body as text, with every kind of line end read as a line feed."""
    try:
        name = codecs.lookup(charset).name
        if name in _NOT_CHARSETS:
            raise LookupError(name)
        text = io.TextIOWrapper(io.BytesIO(body), name, "expunge_nul")
    except (LookupError, ValueError):
        message = f"charset {shown(charset)} is not a known text encoding; name one such as utf-8 or windows-1252"
        raise BadFile(message, "UNSUPPORTED_MEDIA_TYPE") from None
    if body.startswith(b"PK\x03\x04"):
        raise BadFile("line 1: this is a workbook or a zip archive, not text; save it as CSV")
    if body.startswith(codecs.BOM_UTF8) and not name.startswith("utf-8"):
        raise BadFile(f"line 1: the file starts with UTF-8's byte-order mark, but is sent as {name}; send it as utf-8")
    return text


def _undecodable(line: int, text: TextIO) -> BadFile:
    return BadFile(f"line {line}: not valid {text.encoding} text, or a NUL character; {_NAME_THE_ENCODING}")


def _lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARS + 1), ""), 1):
        if "\0" in line:
            raise _undecodable(number, text)
        if len(line) > MAX_ROW_CHARS:
            raise too_long(number)
        if number > _MAX_LINES:
            raise BadFile(f"line {number}: a file has at most {_MAX_LINES:,} lines; remove blank rows or split it")
        line = line.lstrip("\ufeff")  # on any line, since each of several joined exports has its own mark
        yield "\n" if line in _FENCES else line


def _json_lines(lines: Iterator[str]) -> Iterator[Parsed]:
    for number, line in enumerate(lines, 1):
        if not (text := line.strip()):
            continue
        if text in ("[", "{"):  # an inner line of a larger document could pass for a row
            raise BadFile(f"line {number}: JSON Lines has one whole object a line; send an array as application/json")
        try:
            yield _json_row(number, _JSON.decode(text))
        except (ValueError, RecursionError) as error:
            yield number, {}, _json_cause(error)


def _json_cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}"
    return "the JSON is nested too deeply, or has a number with thousands of digits"


def _json_row(line: int, value: object) -> Parsed:
    if not isinstance(value, tuple):
        return line, {}, "the row is not a JSON object"
    fields: dict[str, object] = {}
    problem = None
    for key, item in value:
        if key not in FIELDS:
            problem = problem or f"unknown key {shown(key)}; the keys are {', '.join(FIELDS)}"
        elif key in fields:
            problem = f"the key {key} appears twice"
        elif isinstance(item, tuple | list):
            problem = f"{key} is an array or an object, not a single value"
        elif isinstance(item, str) and not item.isascii() and _SURROGATE.search(item):
            problem = f"{key} has half of a surrogate pair, which is not text"
        else:
            fields[key] = item
    return line, fields, problem


class _JsonArray:
    """Reads an array item by item, through a window that always has room for a whole row."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._window = ""
        self._at = 0
        self._first_line = 1

    def rows(self) -> Iterator[Parsed]:
        self._take("\ufeff")
        if not self._peek():
            return
        if not self._take("["):
            raise self._broken("expected a JSON array; send one object a line as application/x-ndjson")
        position = 0
        while not self._take("]"):
            if position and not self._take(","):
                raise self._broken("not valid JSON: expected ',' or ']'")
            position += 1
            yield _json_row(position, self._value())
        if self._peek():
            raise self._broken("not valid JSON: text follows the end of the array")

    def _value(self) -> object:
        self._peek()
        self._fill()
        start = self._at
        try:
            value, self._at = _JSON.raw_decode(self._window, start)
        except (ValueError, RecursionError) as error:
            self._at = getattr(error, "pos", start)
            cut = "Unterminated" in str(error) and len(self._window) - start > MAX_ROW_CHARS
            if not cut and self._at - start <= MAX_ROW_CHARS:
                raise self._broken(_json_cause(error)) from None
            raise too_long(self._line(start)) from None
        if self._at - start > MAX_ROW_CHARS:
            raise too_long(self._line(start))
        return value

    def _take(self, character: str) -> bool:
        found = self._peek() == character
        self._at += found
        return found

    def _peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while not (match := _NOT_SPACE.search(self._window, self._at)):
            self._at = len(self._window)
            if not self._fill():
                return ""
        self._at = match.start()
        return match[0]

    def _fill(self) -> bool:
        if len(self._window) - self._at > MAX_ROW_CHARS or not (more := self._text.read(2 * MAX_ROW_CHARS)):
            return False
        self._first_line = self._line(self._at)
        self._window, self._at = self._window[self._at :] + more, 0
        if "\0" in more:
            raise _undecodable(self._line(self._window.index("\0")), self._text)
        return True

    def _line(self, index: int) -> int:
        return self._first_line + self._window.count("\n", 0, index)

    def _broken(self, cause: str) -> BadFile:
        return BadFile(f"line {self._line(self._at)}: {cause}")
