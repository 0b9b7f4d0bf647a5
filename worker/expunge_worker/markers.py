"""Markers: the node that each job's deleting transaction leaves, so that a later attempt knows it was committed."""

from collections.abc import Sequence
from dataclasses import replace

from expunge.ledger.claims import Claims
from expunge_worker.graph import Graph
from expunge_worker.work import Progress, Work

PAGE = 2000


def resumed_from(ledger: Progress, marker: Progress) -> Progress:
    """Where a job stands, given what the ledger and its marker say."""
    if marker.commits > ledger.commits:
        return marker
    if marker.commits < ledger.commits:
        # The graph was restored from a backup, so the graph step is owed again.
        cutoff = ledger.cutoff or (ledger.as_of if ledger.graph_done else None)
        return replace(ledger, commits=marker.commits, graph_done=False, cutoff=cutoff, groups=[])
    return ledger


class Markers:
    def __init__(self, graph: Graph, prefix: str) -> None:
        self._graph, self._prefix = graph, f"{prefix}:"
        self._after = ""

    def key(self, work: Work) -> str:
        return self._prefix + work.job.job_id

    def resume(self, works: Sequence[Work]) -> None:
        """Waits for any earlier attempt that is still committing, and takes up what it did."""
        by_key = {self.key(work): work for work in works if work.resumed and not work.job.dry_run}
        if by_key:
            with self._graph.transaction() as tx:
                for key, text in tx.ask("lock_markers", keys=list(by_key)):
                    by_key[key].progress = resumed_from(by_key[key].progress, Progress.load(text))
                    by_key[key].resumed = False

    def drop_spent(self, claims: Claims, retention_ms: float) -> bool:
        """Removes a page of markers whose jobs need them no more. True if more pages follow.

        A marker of an unknown job may be another deployment's, so it stays for as long as a job is kept.
        """
        found = self._graph.ask("list_markers", prefix=self._prefix, after=self._after, limit=PAGE)
        self._after = found[-1][0] if len(found) == PAGE else ""
        states = claims.states([key.removeprefix(self._prefix) for key, _ in found]) if found else []
        spent = [
            key
            for (key, age), state in zip(found, states, strict=True)
            if state in ("succeeded", "rejected") or (state is None and age > retention_ms)
        ]
        if spent:
            self._graph.ask("drop_markers", keys=spent)
        return bool(spent and self._after)
