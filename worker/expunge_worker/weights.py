"""How many jobs one claim takes."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from expunge_worker.work import Work

# About a fifth of a second of work: enough that a transaction's fixed costs no longer show, and little enough that a
# single request does not wait long behind it. Past this size, Neo4j's cost for each item rises again.
BUDGET = 500
# Removing this many items or rows takes as long as a job that finds nothing, which weighs 1.
ITEMS = 9
# An episode is looked up with queries of its own.
BARE = {"delete_episode": 10}


class Weights:
    """A job's size is unknown until it has run, so each kind weighs what its latest jobs did."""

    def __init__(self) -> None:
        self.by_kind = {"delete_edge": 1.5, "delete_node": 2.5, "delete_episode": 12, "clear": 20, "erase_user": 20}

    def learn(self, works: Iterable[Work]) -> None:
        """A weight rises at once and falls by steps, since too large a claim costs more than too small a one."""
        sizes = defaultdict(list)
        for work in works:
            if work.progress.graph_done and not work.job.replay_of:  # a replay seldom finds anything
                sizes[work.job.kind].append(sum(work.progress.counts.values()))
        for kind, found in sizes.items():
            self.by_kind[kind] = min(BUDGET, max(BARE.get(kind, 1) + fmean(found) / ITEMS, self.by_kind[kind] / 3))
