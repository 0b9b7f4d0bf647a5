"""The graph step: select, plan, apply in one transaction, and read again."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from expunge.jobs import now_ms
from expunge.keys import keyed_hash
from expunge.settings import WorkerSettings
from expunge_worker.copies import find_restored_lines, planner_for
from expunge_worker.faults import Conflict, Fault, TooBig
from expunge_worker.graph import Graph, Queries
from expunge_worker.items import Role, Selection
from expunge_worker.lease import Lease
from expunge_worker.markers import Markers
from expunge_worker.plan import Change, ids_of, lines_of, new_summary
from expunge_worker.selector import Selector
from expunge_worker.slices import SliceSelector
from expunge_worker.work import Ids, Progress, Work, merged

TRIES = 6
OPTIMISTIC_TRIES = 2


def _as_lookup(ids: Ids, skip: set[str]) -> dict[str, dict[str, bool]]:
    """Cypher finds a key in a map at once, where it would search a list."""
    return {group: dict.fromkeys(members, True) for group, members in ids.items() if group not in skip}


class GraphStep:
    def __init__(self, graph: Graph, markers: Markers, lease: Lease, settings: WorkerSettings) -> None:
        self._graph, self._markers, self._lease = graph, markers, lease
        self._limit = settings.atomic_limit
        self._keep = graph.layout.summaries == "keep"
        self._hash = partial(keyed_hash, settings.hash_key, "line")

    def run(self, works: Sequence[Work]) -> None:
        """Takes the jobs through their next transaction. Their progress moves only once that is committed."""
        due = [work for work in works if not work.progress.rows_due and not work.progress.graph_done]
        if due:
            self._read_again(self._transact_until_through(due))
        self._measure([w for w in works if w.wide and (w.progress.cutoff is not None or not w.progress.graph_done)])

    def preview(self, works: Sequence[Work]) -> Iterator[None]:
        """Plans each job as if it ran alone, and changes nothing. Yields after each slice."""
        skip: Counter[str] = Counter()
        planned: dict[Work, set[str]] = defaultdict(set)
        counted: dict[Work, set[str]] = defaultdict(set)
        while not works[0].progress.graph_done:
            as_of = now_ms()
            with self._graph.transaction(preview=True) as tx:
                picked = self._selector(tx, works, skip).select(contended=False)
                planner = planner_for(tx, picked.values(), [], self._keep)
            for work, selection in picked.items():
                selection.touched_later = set()
                change = replace(planner, gone=planned[work]).plan(selection)
                change.rewritten = [n for n in change.rewritten if n.node.element not in counted[work]]
                counted[work].update(n.node.element for n in change.rewritten)
                work.progress = self._advance(work, selection, change, as_of)
            yield

    def _transact_until_through(self, works: Sequence[Work]) -> dict[Work, Change]:
        for attempt in range(1, TRIES):
            try:
                return self._transact(works, contended=attempt > OPTIMISTIC_TRIES)
            except Conflict:
                time.sleep(random.uniform(0, 0.005 * attempt))
        return self._transact(works, contended=True)

    def _transact(self, works: Sequence[Work], contended: bool) -> dict[Work, Change]:
        changes: dict[Work, Change] = {}
        try:
            with self._graph.transaction() as tx:
                picked = self._selector(tx, works, Counter()).select(contended)
                find_restored_lines(self._graph, picked, self._hash)
                lost = [rel.element for selection in picked.values() for rel in selection.rels]
                planner = planner_for(tx, picked.values(), lost, self._keep)
                as_of = now_ms()  # after the last read, so that nothing newer is removed
                changes = {work: planner.plan(selection) for work, selection in picked.items()}
                after = {work: self._advance(work, picked[work], change, as_of) for work, change in changes.items()}
                if changes := {work: change for work, change in changes.items() if change}:
                    self._apply(tx, changes, after)
                    # The markers are locked by now: a later attempt either waits for this commit or has made it stale.
                    self._lease.check(work for work in changes if after[work].crossing)
                    tx.commit()
        except TooBig as error:
            error.size = sum(len(change.nodes) + len(change.rels) for change in changes.values()) or None
            raise
        for work, progress in after.items():
            work.progress = progress
        return changes

    def _selector(self, tx: Queries, works: Sequence[Work], skip: Counter[str]) -> Selector:
        if size := works[0].progress.slice:
            return SliceSelector(self._graph, tx, works[0], size, skip)
        return Selector(self._graph, tx, works, self._limit)

    def _advance(self, work: Work, selection: Selection, change: Change, as_of: int) -> Progress:
        before, job, trail = work.progress, work.job, work.trail_for(selection.last)
        removed = ids_of([*change.nodes, *change.rels])
        touched = {} if self._keep else ids_of(neighbour.node for neighbour in change.touched)
        ends = {neighbour.node.element for neighbour in change.touched} if touched else set()
        texts = [rel.text for rel in change.rels if rel.text and (rel.start in ends or rel.end in ends)]
        # A sliced erase_user lists the user's groups once, and again when those are empty.
        relist = selection.last and job.kind == "erase_user" and bool(before.groups) and not job.dry_run
        progress = replace(
            before,
            as_of=before.cutoff or as_of,
            commits=before.commits + bool(change),
            graph_done=selection.last and not relist and before.trail_page + 1 >= work.trail_pages,
            groups=[] if relist else selection.groups,
            protected=selection.protected,
            doubtful=before.doubtful or selection.doubtful,
            trail_page=before.trail_page + bool(job.replay_of and selection.last),
            rows_due=True,
            removed=removed,
            touched=merged(touched, trail.touched),
            recalled=trail.removed,
            lines=sorted({self._hash(line) for text in texts for line in lines_of(text)}),
            rewritten=[n.node.id for n in change.touched if job.replay_of and n.node.id],
            crossing=any(not self._graph.layout.groups.owns(job.owner, group) for group in removed),
        )
        for name, count in change.counts().items():
            progress.add(name, count)
        return progress

    def _apply(self, tx: Queries, changes: Mapping[Work, Change], after: Mapping[Work, Progress]) -> None:
        nodes = [node for change in changes.values() for node in change.nodes]
        rels = [rel for change in changes.values() for rel in change.rels]
        gone = {node.element for node in nodes}
        touched = {n.node.element: n for c in changes.values() for n in c.touched if n.node.element not in gone}
        texts = {} if self._keep else {element: new_summary(neighbour) for element, neighbour in touched.items()}
        # Nothing that could list a removed id outlives a plain clear.
        emptied = {g for w in changes if w.progress.cutoff is None for g in after[w].groups}
        facts = _as_lookup(ids_of(rel for rel in rels if rel.role == Role.FACT), emptied)
        counters = tx.change(
            "apply",
            rels=[rel.element for rel in rels],
            nodes=list(gone),
            summaries=[[element, text] for element, text in texts.items() if text != touched[element].summary],
            markers={self._markers.key(work): after[work].dump() for work in changes},
            groups=list(facts),
            facts=facts,
        )
        if (counters.nodes_deleted, counters.relationships_deleted) != (len(nodes), len(rels)):
            raise Conflict  # someone else deleted a part, and counts it
        if episodes := _as_lookup(ids_of(node for node in nodes if node.role == Role.EPISODE), emptied):
            tx.ask("prune_facts", groups=list(episodes), episodes=episodes)
        if sagas := [element for element, neighbour in touched.items() if neighbour.node.role == Role.SAGA]:
            tx.ask("mend_sagas", nodes=sagas, emptied=not self._keep)

    def _read_again(self, changes: Mapping[Work, Change]) -> None:
        """Comes straight after the commit: later on, the same id in the graph would be the host's new write."""
        rels = {rel.element: rel.id for change in changes.values() for rel in change.rels}
        nodes = {node.element: node.id for change in changes.values() for node in change.nodes}
        left = self._graph.ask("read_left", rels=list(rels), nodes=list(nodes)) if rels or nodes else []
        if any(item_id == (rels | nodes)[element] for element, item_id in left):
            for work in changes:
                work.progress = replace(work.progress, graph_done=False, cutoff=work.progress.as_of)
            raise Fault("NOT_ERASED", "Neo4j committed the delete, but a fresh read found the items.", "neo4j")

    def _measure(self, works: Sequence[Work]) -> None:
        """Counts what a cut-off had to spare for want of a time, and bounds a clear that the host writes against."""
        due = [w for w in works if w.progress.graph_done or w.progress.allowance is None]
        groups = [group for work in due for group in work.progress.groups]
        sizes = {name: size for name, *size in self._graph.ask("read_sizes", groups=groups)} if groups else {}
        for work in works:
            progress = work.progress
            left, undated = (sum(sizes.get(group, (0, 0))[i] for group in progress.groups) for i in (0, 1))
            removed = sum(progress.counts.values())
            if progress.graph_done:
                progress.undated = undated
            elif progress.allowance is None:
                progress.allowance = 4 * (removed + left) + self._limit
            elif removed > progress.allowance:
                progress.cutoff = progress.cutoff or now_ms()
