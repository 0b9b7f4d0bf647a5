"""Reads the rows of a delimited file as people and spreadsheets save it. What has two readings is refused."""

import re
from itertools import islice

from expunge_api.batch_file.columns import key_of
from expunge_api.batch_file.header import ID_LIKE, Header
from expunge_api.batch_file.records import Record, trimmed
from expunge_api.batch_file.rows import BadFile, Parsed, shown

_MANGLED = re.compile(r'[+-]?\d+([.,]\d+E[+-]?|E[+-])\d+|\d{3,}\.0|#(N/A|NAME\?|[A-Z/0]+!|#+)|=".*"', re.IGNORECASE)
_TOTAL = re.compile(r"[\s\",;]*+(grand |sub)?totals?:?\s*+[\",;\t]", re.IGNORECASE)


def sheet_rows(header: Header, limit: int) -> list[Parsed]:
    """The first `limit` rows."""
    records = (record for record in header.records if _is_row(header, record))
    read = [(_row(header, record), len(record.cells)) for record in islice(records, limit)]
    if all(header.used.get(index, "reference") != "reference" for index in range(header.scope_end)):
        return [row for row, _ in read]
    # Free text stands before an id. If the last column is empty, an unquoted delimiter in that text shifts the id
    # and looks just like a trailing delimiter, except that the other rows have none.
    usual = min((count for _, count in read if count >= len(header.names)), default=len(header.names))
    shifted = "the row has more cells than the other rows; quote any cell that contains the delimiter"
    return [(row[0], {}, row[2] or shifted) if count > usual else row for row, count in read]


def _is_row(header: Header, record: Record) -> bool:
    """False for the titles and header of a second export in the same file."""
    line, cells, source = record
    if source[0].strip() in header.titles:
        return False
    first = cells[header.ids[0]] if header.ids[0] < len(cells) else ""
    if ID_LIKE.search(first) and key_of(first) not in header.id_keys:
        return True
    if header.id_keys.isdisjoint(key_of("\0".join(cells)).split("\0")):
        return True
    names = trimmed(cells)
    # In a single column nothing but the spelling tells the header `Customer` from the user `customer`.
    if names == header.names or (len(names) > 1 and [key_of(name) for name in names] == header.keys):
        return False
    raise BadFile(f"line {line}: a second header differs from that on line {header.line}; send each table alone")


def _row(header: Header, record: Record) -> Parsed:
    line, cells, _ = record
    fields: dict[str, object] = {
        field: text for index, field in header.used.items() if index < len(cells) and (text := cells[index].strip())
    }
    if problem := _misshapen(header, record):
        # A reference from a shifted row may be the text of an ignored column, unless it comes first.
        return line, {"reference": cells[0].strip()} if header.used.get(0) == "reference" else {}, problem
    return line, fields, _damaged(header, cells)


def _misshapen(header: Header, record: Record) -> str | None:
    line, cells, source = record
    width = len(header.names)
    if len(cells) > width and "".join(cells[width:]).strip():
        return "the row has more cells than the header; quote any cell that contains the delimiter"
    if len(cells) <= header.scope_end:
        return f"the row ends before its {header.used[header.scope_end]} cell; give every cell, even an empty one"
    if len(cells) < width and not source[-1].endswith("\n"):
        return "the file ends in the middle of this row, and may have been cut short"
    if len(source) > 1 and _are_rows(source, header.delimiter, len(cells)):
        return f"a pair of quotes joins lines {line} to {line + len(source) - 1}, which look like separate rows"
    if header.undecided and source[0].lstrip()[0] != '"' and re.search("[;\t]", cells[0].strip()):
        return "the row has a semicolon or a tab, but the header has one column; quote the id if that is part of it"
    if len(cells) > 1 and _TOTAL.match(source[0]):
        return "the row looks like a spreadsheet's total; remove it"
    return None


def _damaged(header: Header, cells: list[str]) -> str | None:
    for index in header.ids:
        text = cells[index].strip()
        if "\n" in text:
            return f"{header.used[index]} has a line break in it; look for a stray quote that has joined rows"
        if _MANGLED.fullmatch(text):
            cause = f"{header.used[index]} {shown(text)} looks mangled by a spreadsheet"
            return f"{cause}; export the column as text, or send the row as JSON if the id is right"
    return None


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether each line of a record would be a whole row. Prose, unlike a row, has a space after its commas."""
    whole = all(line.count(delimiter) == width - 1 for line in lines if line.strip())
    return width > 1 and whole and not any(delimiter + " " in line for line in lines[1:])
