"""The overlay step: find the rows, keep those whose items are in the graph, note the rest, delete them, read again."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from expunge.layout import Collection
from expunge_worker.faults import Fault, Outage
from expunge_worker.graph import Graph
from expunge_worker.interests import Case, Fix, Interests
from expunge_worker.key_checks import KeyChecks
from expunge_worker.lease import Lease
from expunge_worker.overlay import Overlay
from expunge_worker.rows import Item, PointId, Row, point_id, spellings, spelt
from expunge_worker.scopes import UserGroups
from expunge_worker.work import Work

# One to look at orphans twice, and three tries at a delete.
ROUNDS = 4


class OverlayStep:
    def __init__(self, overlay: Overlay, graph: Graph, lease: Lease) -> None:
        self._overlay, self._graph, self._lease, self._layout = overlay, graph, lease, graph.layout
        self._keys = KeyChecks(overlay, graph)

    def check(self, works: Sequence[Work]) -> None:
        """A layout that does not fit must delete nothing, but an overlay that is down must not hold up the graph."""
        with suppress(Outage):
            for table in self._layout.overlay:
                self._keys.check_ids(table, works, timeout=1)
                self._keys.check_summary_key(table)

    def run(self, works: Sequence[Work]) -> None:
        for table, interests, cases in self._pages(works):
            self._bring_into_line(table, interests, works, cases)

    def count_noted(self, works: Sequence[Work]) -> None:
        for table in self._layout.overlay:
            self._count_gone(table, works, ())

    def preview(self, works: Sequence[Work]) -> None:
        for table, interests, cases in self._pages(works):
            for work in interests.preview(cases, self._present(table, interests, interests.unsure(cases))):
                work.progress.add("overlay_rows", 1)

    def _pages(self, works: Sequence[Work]) -> Iterator[tuple[Collection, Interests, list[Case]]]:
        """The rows of interest. One with a flaw fails its job, but only once all the others are dealt with."""
        self._add_overlay_groups(works)
        flaws = []
        for table in self._layout.overlay:
            self._keys.check_ids(table, works)
            self._count_gone(table, works, ())  # of an earlier attempt
            interests = Interests(table, self._layout.groups, works)
            for rows in self._overlay.find(table, interests.filters(self._keys.types[table.collection])):
                cases = interests.cases(rows)
                self._keys.require_summary_key(table, cases, works)
                flaws += [(table.collection, flaw) for case in cases if (flaw := interests.flaw(case))]
                yield table, interests, cases
        for name, flaw in flaws:
            raise Fault("LAYOUT_MISMATCH", f"A row in {name!r} was left: it {flaw}. Mend it, and retry.", "qdrant")

    def _add_overlay_groups(self, works: Sequence[Work]) -> None:
        """An erase_user also covers groups that only the overlay still has."""
        erasing = [work for work in works if work.job.kind == "erase_user" and work.progress.graph_done]
        users = UserGroups(self._layout.groups, [work.job for work in erasing])
        names = [name for table in self._layout.overlay if users.prefixes for name in self._overlay.groups(table)]
        users.read(names)
        for work in erasing:
            work.listed = len(names)
            work.progress.groups = sorted({*work.progress.groups, *users.sure(work.job)})
            work.progress.doubtful |= users.in_doubt(work.job)

    def _bring_into_line(
        self, table: Collection, interests: Interests, works: Sequence[Work], cases: list[Case]
    ) -> None:
        """Fixes one page of rows, until a fresh read finds nothing to fix.

        An orphan is deleted only if it is still one at a second look, taken once no job of another owner is between
        its commit and its rows. That leaves each row to exactly one job, and spares a row whose item was on its way.
        """
        suspected: set[PointId] = set()
        first = {case.row.point: case.row.summary for case in cases}
        for _ in range(ROUNDS):
            looked_at = time.monotonic()
            if not (fix := interests.decide(cases, self._present(table, interests, cases))):
                return
            doomed = fix.removed | {point: claim for point, claim in fix.orphans.items() if point in suspected}
            if self._note(table, works, doomed.values()):
                for _, work in fix.orphans.values():
                    work.blocked = True
                fix.orphans = {point: claim for point, claim in fix.orphans.items() if point in doomed}
            suspected = set(fix.orphans)
            try:
                # After a pause, what was read may no longer hold, nor the claim.
                if time.monotonic() - looked_at < self._lease.seconds / 2:
                    self._overlay.update(table, list(doomed), {p: text for p, (_, _, text) in fix.summaries.items()})
                    self._count_summaries(fix)
            except Fault:
                self._count_gone(table, works, ())
                raise
            cases = interests.cases(self._count_gone(table, works, [*fix.orphans, *fix.summaries]))
        fix = interests.decide(cases, self._present(table, interests, cases))
        # A summary that has moved on is the host's doing; one that never moved did not take the write.
        if fix.removed or fix.orphans or any(row.summary == first[p] for p, (row, _, _) in fix.summaries.items()):
            message = f"Qdrant reported the changes to {table.collection!r} as done, but a fresh read found the rows."
            raise Fault("NOT_ERASED", message, "qdrant")

    def _present(self, table: Collection, wants: Interests, cases: Sequence[Case]) -> dict[Item, str]:
        """The items in the graph that these rows could belong to, each with its summary. Read it after the rows."""
        removed = [case.row for case in cases if case.remover]
        doubtful = [case.row for case in cases if case.finder]
        if doubtful:
            self._graph.survey()
        items = {(group, row.item) for row in removed + doubtful for group in row.groups if row.item}
        if items and wants.wide:  # cleared groups are usually empty, which is quicker to ask
            filled = set(self._graph.ask("read_filled", groups=list({group for group, _ in items})))
            items = {item for item in items if item[0] in filled}
        touched = {case.touched for case in cases if case.touched}
        ids = {form for _, item in items for form in spellings(table, item)}
        ids.update(wants.graph_ids[item] for item in items & wants.graph_ids.keys())
        groups, nodes = list({group for group, _ in items | touched}), [wants.graph_ids[item] for item in touched]
        found = self._graph.ask("read_present", groups=groups, ids=list(ids), touched=nodes) if groups else []
        present = {(group, spelt(table, item_id)): summary for group, item_id, summary, _ in found}
        unseen = {(group, row.item) for row in doubtful for group in row.groups if row.item} - present.keys()
        return dict.fromkeys(self._respelt(table, unseen & items), "") | present

    def _respelt(self, table: Collection, items: set[Item]) -> set[Item]:
        """A point id loses a UUID's spelling, and a live row must not pass for an orphan because of a rare one."""
        digits = [item.replace("-", "") for _, item in items if not table.item_key and type(point_id(item)) is str]
        found = self._graph.ask("read_respelt", groups=list({g for g, _ in items}), digits=digits) if digits else []
        return {(group, spelt(table, item_id)) for group, item_id in found}

    def _note(self, table: Collection, works: Sequence[Work], doomed: Iterable[tuple[Row, Work]]) -> bool:
        """Writes down which rows each job is about to delete, so that it can count them even if the reply is lost."""
        noting = set()
        for row, work in doomed:
            noting.add(work)
            work.progress.noted.setdefault(table.collection, []).append(row.point)
            for group in row.groups if work.wide and len(row.groups) > 1 and row.item else ():
                work.progress.shared.setdefault(group, []).append(row.item or "")
        return self._lease.note(work for work in works if work in noting)

    def _count_gone(self, table: Collection, works: Sequence[Work], also: Iterable[PointId]) -> list[Row]:
        """Reads the noted rows again and counts those that are gone. Returns the rest, and the rows in `also`."""
        points = {point for work in works for point in work.progress.noted.get(table.collection, ())}
        rows = self._overlay.retrieve(table, list(points.union(also)))
        left = {row.point for row in rows}
        for work in works:
            work.progress.add("overlay_rows", len(set(work.progress.noted.pop(table.collection, ())) - left))
        return rows

    def _count_summaries(self, fix: Fix) -> None:
        """A replay that mends only a row's summary has changed something too."""
        for row, work, _ in fix.summaries.values():
            if work.job.replay_of and row.item and row.item not in work.progress.rewritten:
                work.progress.rewritten.append(row.item)
                work.progress.add("summaries", 1)
