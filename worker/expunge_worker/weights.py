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
# Listing this many groups takes half as long as a whole claim. Claims of erase_user grow to share the listing, at most
# so many times, which keeps them under the default atomic limit.
GROUPS, STRETCH = 50_000, 5


def _weight(work: Work) -> float:
    own = BARE.get(work.job.kind, 1) + sum(work.progress.counts.values()) / ITEMS
    return own / min(max(1, work.listed / GROUPS), STRETCH)


class Weights:
    """A job's size is unknown until it has run, so each kind weighs what its latest jobs did."""

    def __init__(self) -> None:
        self.by_kind = {"delete_edge": 1.5, "delete_node": 2.5, "delete_episode": 12, "clear": 20, "erase_user": 20}

    def learn(self, works: Iterable[Work]) -> None:
        """A weight rises at once and falls by steps, since too large a claim costs more than too small a one."""
        found = defaultdict(list)
        for work in works:
            if work.progress.graph_done and not work.job.replay_of:  # a replay seldom finds anything
                found[work.job.kind].append(_weight(work))
        for kind, weights in found.items():
            self.by_kind[kind] = min(BUDGET, max(1, fmean(weights), self.by_kind[kind] / 3))
