"""Selects a job that is past the atomic limit, one transaction's worth at a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from expunge_worker.graph import Graph, Queries
from expunge_worker.items import Rel, Selection
from expunge_worker.plan import without_proofs
from expunge_worker.selector import Selector
from expunge_worker.work import Work


class SliceSelector(Selector):
    """Reads as for a whole job, and stops at the first read that comes back full. Facts go first, then the nodes' other
    relationships, and a node only with the last of those.

    A real slice removes what it reads, so the next starts at the beginning again. A preview removes nothing, and hands
    `skip` on from slice to slice instead.
    """

    def __init__(self, graph: Graph, tx: Queries, work: Work, size: int, skip: Counter[str]) -> None:
        super().__init__(graph, tx, [work], size)
        self._work, self._full, self._skip = work, size, skip
        self._links: list[Rel] = []  # of a clear; they go with its last nodes

    @property
    def _slice(self) -> Selection:
        return self._picked[self._work]

    def _stops_at(self, found: Sequence[Any], read: str) -> bool:
        if full := len(found) >= self._full:
            self._skip[read] += len(found)
            self._slice.last = False
        return full

    def _beside_facts(self, nodes: list[Any], links: list[Any]) -> tuple[list[Any], list[Any]]:
        if len(nodes) >= self._full:
            self._slice.last = False  # whether these nodes go now is known once their relationships are read
        else:
            self._links = list(map(Rel._make, links))
        return nodes, []

    def _attach(self, wanted: Mapping[str, Sequence[Selection]]) -> None:
        picked = self._slice
        proven = picked.nodes if self._dated and picked.groups else []
        rels = self._attached(list(wanted), self._skip["attached"], self._full + len(proven))
        if self._stops_at(rels[len(proven) :], "attached"):
            picked.rels += without_proofs(rels, proven)
            picked.nodes = []
        else:
            picked.rels += rels + self._links
            self._skip["attached"] = 0
            self._skip["nodes"] += len(picked.nodes)
            self._stops_at(self._links, "links")

    def _finish(self) -> None:
        """Looks ahead, so that no summary is rewritten only to be removed, or counted by two slices."""
        picked = self._slice
        if picked.last:
            return
        picked.removed_later |= {node.element for node in picked.targets} - self._staying.keys()
        cutoffs, named = self._group_cutoffs(), self._named(self._work)
        removed, touched = self._tx.ask("find_later", cut=bool(cutoffs), cutoffs=cutoffs, groups=picked.groups, **named)
        picked.removed_later.update(removed)
        picked.touched_later = set(touched)
