"""Rows as Qdrant gives them, and the ways in which it and the graph can spell an id."""

import re
import uuid
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from expunge.layout import Collection

PointId = str | int
Item = tuple[str, str]  # a group, and an item's id as the collection spells it


class Row(NamedTuple):
    point: PointId
    groups: tuple[str, ...]
    item: str | None
    summary: Any
    listed: tuple[str, ...] = ()  # the ids in an item key that holds several, which leaves `item` empty


def dig(payload: Any, key: str | None) -> Any:
    for part in key.split(".") if key else [None]:
        payload = payload.get(part) if isinstance(payload, dict) else None
    return payload


def ids_in(value: Any) -> list[str | int]:
    """The ids that a payload value holds. Qdrant matches text and integers, alone or in a list."""
    return [member for member in (value if isinstance(value, list) else [value]) if type(member) in (str, int)]


def row_from(table: Collection, point: Mapping[str, Any]) -> Row:
    payload = point.get("payload")
    group = dig(payload, table.group_key)
    item = dig(payload, table.item_key) if table.item_key else point["id"]
    groups = (group,) if type(group) is str else tuple(map(str, ids_in(group)))
    items = (item,) if type(item) is str else tuple(map(str, ids_in(item)))
    summary = dig(payload, table.summary_key)
    if len(items) == 1:
        return Row(point["id"], groups, items[0], summary)
    return Row(point["id"], groups, None, summary, items)


def matching(key: str, ids: Iterable[str], types: Container[type]) -> dict[str, Any] | None:
    """A condition for rows whose key holds one of the ids. To Qdrant "7" is not 7, and the type that the key's index
    lacks costs a scan of the collection, so only the types that the key was seen to hold are asked for."""
    texts, numbers = list(ids), []
    if int in types:
        numbers = [int(text) for text in texts if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text)]
        numbers = [number for number in numbers if -(2**63) <= number < 2**63]
        texts = texts if str in types else list(set(texts).difference(map(str, numbers)))
    conditions = [{"key": key, "match": {"any": values}} for values in (texts, numbers) if values]
    return {"should": conditions} if len(conditions) > 1 else next(iter(conditions), None)


def point_id(item_id: str) -> PointId | None:
    """The point that an item's id names, if Qdrant can take it as one."""
    if re.fullmatch(r"0|[1-9][0-9]{0,19}", item_id):
        return int(item_id) if int(item_id) < 2**64 else None
    if re.fullmatch(r"(?ai)(urn:uuid:|\{)?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?", item_id):
        return str(uuid.UUID(item_id.lower()))
    return None


def spelt(table: Collection, item_id: str) -> str:
    """An item's id as this collection's rows give it."""
    point = None if table.item_key else point_id(item_id)
    return item_id if point is None else str(point)


def spellings(table: Collection, item: str) -> set[PointId]:
    """The usual forms in which the graph may hold a row's item id."""
    point = point_id(item) if item.isdigit() or not table.item_key else None
    if isinstance(point, str):
        return {item, item.upper(), item.replace("-", ""), item.replace("-", "").upper()}
    return {item, point} if point is not None and point < 2**63 else {item}
