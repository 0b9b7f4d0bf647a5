"""Turns the body of a batch into rows. It checks the file's shape; the job model checks what each row asks for."""

from collections.abc import Sequence
from email.message import Message
from itertools import islice
from typing import NamedTuple, TextIO

from expunge_api.batch_file.header import Header
from expunge_api.batch_file.json_rows import JsonArray, json_lines
from expunge_api.batch_file.rows import FIELDS, BadFile, Parsed, shown
from expunge_api.batch_file.sheet import sheet_rows
from expunge_api.batch_file.text import as_text, lines_in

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
        parsed, ignored = _parse(as_text(body, header.get_content_charset("utf-8")), media_type, columns, max_rows + 1)
    except UnicodeError:  # UTF-16 and UTF-32 raise this whatever the error handler
        raise BadFile("line 1: no byte-order mark; name the byte order in the charset, as in utf-16-le") from None
    if not parsed:
        raise BadFile("line 1: the file has no rows")
    if len(parsed) > max_rows:
        raise BadFile(f"line {parsed[-1][0]}: a batch has at most {max_rows:,} rows; split the file", "TOO_MANY_ROWS")
    return Table([_row(number, *row) for number, row in enumerate(parsed, 1)], ignored)


def _parse(text: TextIO, media_type: str, columns: Sequence[str], limit: int) -> tuple[list[Parsed], list[str]]:
    if media_type in _CSV_TYPES:
        header = Header(lines_in(text), columns)
        return sheet_rows(header, limit), header.ignored
    if columns:
        raise BadFile("column mappings are for CSV only; in JSON, give the keys the fields' own names")
    rows = json_lines(lines_in(text)) if media_type in _LINES_TYPES else JsonArray(text).rows()
    return list(islice(rows, limit)), []


def _row(number: int, line: int, fields: dict[str, object], problem: str | None) -> Row:
    if problem:
        reference = fields.get("reference")
        fields = {"reference": reference} if reference and isinstance(reference, str) else {}
    return Row(number, line, fields, problem)
