"""Finds the surviving nodes that may hold a copy of what a transaction removes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from expunge_worker.graph import Graph, Queries
from expunge_worker.items import Neighbour, Node, Rel, Role, Selection
from expunge_worker.plan import Planner, holders, lines_of
from expunge_worker.selector import UNLIMITED
from expunge_worker.work import Work


def find_restored_lines(graph: Graph, picked: Mapping[Work, Selection], hashed: Callable[[str], str]) -> None:
    """For replays: the summaries that hold a line of a fact which the original job removed."""
    askers = defaultdict(list)
    for work, selection in picked.items():
        hashes = set(work.trail_for(selection.last).lines)
        for group, ids in work.trail.touched.items() if hashes else ():
            for item_id in ids:
                askers[group, item_id].append((selection, hashes))
    for group, item_id, summary, element in graph.summaries(askers):
        lines = {hashed(line): line for line in lines_of(summary)}
        for selection, hashes in askers.get((group, item_id), ()):
            if found := {lines[digest] for digest in lines.keys() & hashes}:
                selection.suspects[element] = found


def planner_for(tx: Queries, selections: Iterable[Selection], lost: list[str], keep: bool) -> Planner:
    """Reads those nodes and the communities above them. `keep` is whether the layout keeps summaries."""
    neighbours: dict[str, Neighbour] = {}
    wanted = {element for selection in selections for element in (*holders(selection), *selection.suspects)}
    while wanted:
        found = [
            Neighbour(Node._make(node), *rest)
            for node, *rest in tx.ask("read_neighbours", nodes=sorted(wanted), lost=lost)
        ]
        neighbours |= {neighbour.node.element: neighbour for neighbour in found}
        wanted = set() if keep else {c for n in found for c in n.communities if c not in neighbours}
    links = defaultdict(list)
    communities = [element for element, n in neighbours.items() if n.node.role == Role.COMMUNITY]
    if communities and not keep:
        for rel in map(Rel._make, tx.ask("find_attached", nodes=communities, cutoffs={}, skip=0, limit=UNLIMITED)):
            links[rel.start].append(rel)
            links[rel.end].append(rel)
    return Planner(neighbours, links, keep)
