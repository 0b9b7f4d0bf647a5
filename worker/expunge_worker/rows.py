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


def dig(payload: Any, key: str | None) -> Any:
    for part in key.split(".") if key else [None]:
        payload = payload.get(part) if isinstance(payload, dict) else None
    return payload


def row_from(table: Collection, point: Mapping[str, Any]) -> Row:
    payload = point.get("payload")
    group = dig(payload, table.group_key)
    item = dig(payload, table.item_key) if table.item_key else point["id"]
    groups = tuple(map(str, group)) if isinstance(group, list) else () if group is None else (str(group),)
    return Row(point["id"], groups, None if item is None else str(item), dig(payload, table.summary_key))


def point_id(item_id: str) -> PointId | None:
    """The point that an item's id names, if Qdrant can take it as one."""
    if re.fullmatch(r"0|[1-9][0-9]{0,19}", item_id):
        return int(item_id) if int(item_id) < 2**64 else None
    if re.fullmatch(r"(?i)(urn:uuid:|\{)?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?", item_id):
        return str(uuid.UUID(item_id.lower()))
    return None


def spelt(table: Collection, item_id: str) -> str:
    """An item's id as this collection's rows give it."""
    point = None if table.item_key else point_id(item_id)
    return item_id if point is None else str(point)


def spellings(table: Collection, item: str) -> set[PointId]:
    """The forms in which the graph may hold a row's item id. One that is missed would make a live row an orphan."""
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

    def filters(self) -> list[dict[str, Any]]:
        """Alternatives that between them find every row of interest. None of them is ever empty."""
        items = [item for item in self.graph_ids if item[0] not in self._cleared and item[1] not in self._asked]
        found = [[self._in_groups(self._cleared)], [self._with_ids(self._asked)]]
        found.append([self._with_ids({item for _, item in items}), self._in_groups({group for group, _ in items})])
        return [{"must": conditions} for conditions in found if all(conditions)]

    def _in_groups(self, groups: Iterable[str]) -> dict[str, Any] | None:
        return {"key": self._table.group_key, "match": {"any": names}} if (names := list(groups)) else None

    def _with_ids(self, ids: Iterable[str]) -> dict[str, Any] | None:
        if self._table.item_key:
            return {"key": self._table.item_key, "match": {"any": names}} if (names := list(ids)) else None
        return {"has_id": points} if (points := [p for p in map(point_id, ids) if p is not None]) else None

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

    def decide(self, rows: Iterable[Row], present: Container[Item], summaries: Mapping[Item, str]) -> Fix:
        """A row whose item is in the graph stays, whoever removed an earlier item of the same id."""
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
            if item and item in summaries and row.summary not in (None, summaries[item]):
                fix.summaries[row.point] = row, self._touched[item][0], summaries[item]
        return fix

    def preview(self, rows: Iterable[Row], present: Container[Item]) -> Iterable[Work]:
        """Each job, once for each row that it would remove."""
        for row in rows:
            held = [(group, row.item or "") for group in row.groups if (group, row.item) in present]
            for work in dict.fromkeys(self.removers(row) + self.finders(row)):
                if all(work in self._removed.get(item, ()) for item in held):
                    yield work
