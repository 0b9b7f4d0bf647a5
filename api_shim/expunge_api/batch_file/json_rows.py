"""Reads JSON Lines and JSON arrays a row at a time: one call that parsed it all would hold up other requests."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from expunge_api.batch_file.rows import FIELDS, MAX_ROW_CHARS, BadFile, Parsed, shown, too_long
from expunge_api.batch_file.text import undecodable

_JSON = json.JSONDecoder(object_pairs_hook=tuple)  # pairs keep the duplicate keys that a dict would hide
_NOT_SPACE = re.compile(r"[^ \t\n]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def json_lines(lines: Iterator[str]) -> Iterator[Parsed]:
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


class JsonArray:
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
            raise undecodable(self._line(self._window.index("\0")), self._text)
        return True

    def _line(self, index: int) -> int:
        return self._first_line + self._window.count("\n", 0, index)

    def _broken(self, cause: str) -> BadFile:
        return BadFile(f"line {self._line(self._at)}: {cause}")
