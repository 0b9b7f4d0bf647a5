"""Pure decisions for the overlay step: which rows a job must look at, and what becomes of each."""

import re
import uuid
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from expunge.groups import Groups
from expunge.layout import Collection
from expunge_worker.work import Ids, Work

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


@dataclass
class Fix:
    """What is to be done to some rows."""

    removed: dict[PointId, tuple[Row, Work]] = field(default_factory=dict)  # the job removed their items
    orphans: dict[PointId, tuple[Row, Work]] = field(default_factory=dict)  # in its scope, with no item
    summaries: dict[PointId, tuple[Row, Work, str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.removed or self.orphans or self.summaries)


class Interests:
    """What a group of jobs wants of one collection."""

    def __init__(self, table: Collection, groups: Groups, works: Sequence[Work]) -> None:
        self._table, self._groups = table, groups
        self._removed: defaultdict[Item, list[Work]] = defaultdict(list)
        self._recalled: defaultdict[Item, list[Work]] = defaultdict(list)
        self._asked: defaultdict[str, list[Work]] = defaultdict(list)
        self._cleared: defaultdict[str, list[Work]] = defaultdict(list)
        self._touched: defaultdict[Item, list[Work]] = defaultdict(list)
        self.graph_ids: dict[Item, str] = {}
        self.wide = all(work.wide for work in works)
        for work in works:
            progress = work.progress
            self._index(self._removed, progress.removed, work)
            self._index(self._recalled, progress.recalled, work)
            self._index(self._touched, progress.touched if table.summary_key else {}, work)
            if progress.graph_done and work.job.item_id:
                self._asked[spelt(table, work.job.item_id)].append(work)
            for group in progress.groups if progress.graph_done else ():
                self._cleared[group].append(work)

    def _index(self, index: defaultdict[Item, list[Work]], ids: Ids, work: Work) -> None:
        for group, members in ids.items():
            for item_id in members:
                item = group, spelt(self._table, item_id)
                index[item].append(work)
                self.graph_ids[item] = item_id

    def filters(self, types: Mapping[str, Container[type]]) -> list[dict[str, Any]]:
        """Alternatives that between them find every row of interest. None of them is ever empty."""
        group_key, item_key = self._table.group_key, self._table.item_key

        def in_groups(groups: Iterable[str]) -> dict[str, Any] | None:
            return matching(group_key, groups, types.get(group_key, ()))

        def with_ids(ids: Iterable[str]) -> dict[str, Any] | None:
            if item_key:
                return matching(item_key, ids, types.get(item_key, ()))
            return {"has_id": points} if (points := [p for p in map(point_id, ids) if p is not None]) else None

        items = [item for item in self.graph_ids if item[0] not in self._cleared and item[1] not in self._asked]
        found = [[in_groups(self._cleared)], [with_ids(self._asked)]]
        found.append([with_ids({item for _, item in items}), in_groups({group for group, _ in items})])
        return [{"must": conditions} for conditions in found if all(conditions)]

    def flaw(self, row: Row) -> str | None:
        """Why a row that may hold what was removed can be neither deleted nor passed over."""
        table = self._table
        if not row.groups and any(work.progress.removed for work in self._asked.get(row.item or "", ())):
            return f"has the item's id but no group id in {table.group_key!r}"
        if any((g, item) in self._removed for item in row.listed for g in row.groups) and not self.finders(row):
            return f"lists other items too in {table.item_key!r}"
        if not isinstance(row.summary, str | None) and self.touched_item(row):
            return f"holds something other than text in {table.summary_key!r}"
        return None

    def removers(self, row: Row) -> list[Work]:
        return [work for group in row.groups for work in self._removed.get((group, row.item or ""), ())]

    def finders(self, row: Row) -> list[Work]:
        """The jobs that may take the row as an orphan. One that lists another's group is not theirs alone."""
        if not row.groups:
            return []
        item, first = row.item or "", row.groups[0]
        found = [w for group in row.groups for w in self._recalled.get((group, item), ())]
        found += [w for w in self._cleared.get(first, ()) if all(g in w.progress.groups for g in row.groups)]
        return found + [
            w for w in self._asked.get(item, ()) if all(self._groups.owns(w.job.owner, g) for g in row.groups)
        ]

    def touched_item(self, row: Row) -> Item | None:
        return next((item for group in row.groups if (item := (group, row.item or "")) in self._touched), None)

    def decide(self, rows: Iterable[Row], present: Mapping[Item, str]) -> Fix:
        """A row whose item is in the graph stays, whoever removed an earlier item of the same id.

        `present` has the items that the graph holds, with their summaries.
        """
        fix = Fix()
        for row in rows:
            if not any((group, row.item) in present for group in row.groups):
                if works := self.removers(row):
                    fix.removed[row.point] = row, works[0]
                    continue
                if works := self.finders(row):
                    fix.orphans[row.point] = row, works[0]
                    continue
            item = self.touched_item(row)
            if item and item in present and isinstance(row.summary, str) and row.summary != present[item]:
                fix.summaries[row.point] = row, self._touched[item][0], present[item]
        return fix

    def preview(self, rows: Iterable[Row], present: Container[Item]) -> Iterable[Work]:
        """Each job, once for each row that it would remove."""
        for row in rows:
            held = [(group, row.item or "") for group in row.groups if (group, row.item) in present]
            for work in dict.fromkeys(self.removers(row) + self.finders(row)):
                if all(work in self._removed.get(item, ()) for item in held):
                    yield work
