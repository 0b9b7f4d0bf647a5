"""Turns Qdrant's JSON into the engine's objects.

A JSON object is passed as keyword arguments, so a field that no signature names raises TypeError and is refused. A
condition that was dropped instead would widen a delete.
"""

from typing import Any

import qdrant_edge as edge

Json = dict[str, Any]

DISTANCES = {name: getattr(edge.Distance, name) for name in ("Cosine", "Euclid", "Dot", "Manhattan")}
INDEX_TYPES = {
    name.lower(): getattr(edge.PayloadSchemaType, name)
    for name in ("Keyword", "Integer", "Float", "Geo", "Text", "Bool", "Datetime", "Uuid")
}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def bad_id(value: object) -> ValueError:
    return ValueError(f"value {value} is not a valid point ID, valid values are either an unsigned integer or a UUID")


def given(fields: Json) -> Json:
    """A null stands for a field that was left out."""
    return {name: value for name, value in fields.items() if value is not None}


def point_ids(ids: list[Any]) -> list[Any]:
    """The engine checks the rest, but would take `true` for the id 1."""
    if not isinstance(ids, list):
        raise ValueError("expected a list of point IDs")
    if bool in map(type, ids):
        raise bad_id("true or false")
    return ids


def to_filter(fields: Json | None) -> edge.Filter | None:
    return None if fields is None else _filter(fields)


def _filter(fields: Json) -> edge.Filter:
    clauses: Json = {
        name: [_condition(one) for one in (conditions if isinstance(conditions, list) else [conditions])]
        for name, conditions in given(fields).items()
    }
    return edge.Filter(**clauses)


def _condition(fields: Json) -> Any:
    match given(fields):
        case {"key": key, "match": wanted, **rest} if not rest:
            return edge.FieldCondition(key, match=_match(wanted))
        case {"key": key, "range": bounds, **rest} if not rest:
            dated = any(isinstance(bound, str) for bound in bounds.values())
            return edge.FieldCondition(key, range=(edge.RangeDateTime if dated else edge.RangeFloat)(**bounds))
        case {"has_id": ids, **rest} if not rest:
            return edge.HasIdCondition(set(point_ids(ids)))
        case {"is_empty": field, **rest} if not rest:
            return edge.IsEmptyCondition(**field)
        case {"is_null": field, **rest} if not rest:
            return edge.IsNullCondition(**field)
        case {"nested": {"key": key, "filter": inner}, **rest} if not rest:
            return edge.NestedCondition(key, _filter(inner))
    return _filter(fields)


def _match(fields: Json) -> Any:
    match list(fields.items()):
        case [("value", value)]:
            return edge.MatchValue(value)
        case [("any", list(values))]:
            return edge.MatchAny(values)
        case [("except", list(values))]:
            return edge.MatchExcept(values)
    raise ValueError("data did not match any variant of untagged enum MatchInterface")


def to_payload_selector(wanted: Any) -> Any:
    match wanted:
        case {"include": keys}:
            return edge.PayloadSelector.Include(keys)
        case {"exclude": keys}:
            return edge.PayloadSelector.Exclude(keys)
    return wanted


def to_vector_params(vectors: Json) -> Any:
    def one(size: int, distance: str, on_disk: bool | None = None) -> edge.EdgeVectorParams:
        return edge.EdgeVectorParams(size, DISTANCES[distance], on_disk)

    return one(**given(vectors)) if "size" in vectors else {name: one(**given(each)) for name, each in vectors.items()}
