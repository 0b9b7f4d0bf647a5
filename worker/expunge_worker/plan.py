"""Pure decisions for the graph step: which job counts an item, which copies go with it, a summary's new text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from expunge_worker.items import Neighbour, Node, Rel, Role, Selection
from expunge_worker.work import Ids

SUMMARY_LIMIT = 2000  # past this, Graphiti has a model rewrite the summary as prose
Item = TypeVar("Item", Node, Rel)
_NODE_COUNTS: dict[int, str] = {Role.ENTITY: "entities", Role.EPISODE: "episodes"}
_COPIED_TO_END = {Role.FACT, Role.MENTION}
_COPIED_TO_START = {Role.FACT, Role.HAS_MEMBER, Role.HAS_EPISODE}


def lines_of(text: str) -> list[str]:
    """A text's lines, and the whole of it on one line, as a summary would hold it."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return [*lines, " ".join(lines)] if len(lines) > 1 else lines


def summary_text(facts: Iterable[str]) -> str:
    """Whole facts, one a line, as many as fit."""
    kept, room = [], SUMMARY_LIMIT + 1
    for fact in facts:
        for line in lines_of(fact)[-1:]:
            if len(line) < room:
                kept.append(line)
                room -= len(line) + 1
    return "\n".join(kept)


def new_summary(neighbour: Neighbour) -> str:
    """A saga's summary comes from its episodes, so it is emptied for the host to write again."""
    return summary_text(neighbour.facts) if neighbour.summary and neighbour.node.role == Role.ENTITY else ""


def holders(selection: Selection) -> set[str]:
    """Surviving ends of the lost relationships that may hold a copy of what is removed."""
    ends = {rel.end for rel in selection.rels if rel.role in _COPIED_TO_END}
    ends |= {rel.start for rel in selection.rels if rel.role in _COPIED_TO_START}
    return ends - {node.element for node in selection.nodes} - selection.removed_later


def without_proofs(rels: Sequence[Rel], nodes: Iterable[Node]) -> list[Rel]:
    """Holds one link to an episode back for each node, since a cut-off may cover the node only through that."""
    wanting = {(node.element, node.group) for node in nodes if node.role != Role.EPISODE}
    rest = []
    for rel in rels:
        ends = {(rel.start, rel.group), (rel.end, rel.group)}
        if rel.role in (Role.MENTION, Role.HAS_EPISODE) and ends & wanting:
            wanting -= ends
        else:
            rest.append(rel)
    return rest


def ids_of(items: Iterable[Node | Rel]) -> Ids:
    ids: Ids = {}
    for item in items:
        if item.group is not None and item.id is not None:
            ids.setdefault(item.group, []).append(item.id)
    return ids


@dataclass(slots=True)
class Change:
    """What one job does to the graph in one transaction."""

    nodes: list[Node]
    rels: list[Rel]
    touched: list[Neighbour] = field(default_factory=list)
    rewritten: list[Neighbour] = field(default_factory=list)  # the touched ones that the job counts

    def __bool__(self) -> bool:
        return bool(self.nodes or self.rels or self.touched)

    def counts(self) -> Counter[str]:
        counts = Counter(_NODE_COUNTS.get(node.role, "derived") for node in self.nodes)
        facts = sum(rel.role == Role.FACT for rel in self.rels)
        counts.update(facts=facts, links=len(self.rels) - facts, summaries=len(self.rewritten))
        return counts


@dataclass
class Planner:
    """Takes jobs in their order. An item goes to the first that covers it, as if each ran alone in turn."""

    neighbours: Mapping[str, Neighbour]
    community_links: Mapping[str, Sequence[Rel]]
    keep_summaries: bool
    gone: set[str] = field(default_factory=set)

    def plan(self, selection: Selection) -> Change:
        change = Change(self._take(selection.nodes), self._take(selection.rels))
        lost = Selection(change.nodes, change.rels, removed_later=selection.removed_later)
        restored = {element for element, lines in selection.suspects.items() if self._is_stale(element, lines)}
        near = [self.neighbours[e] for e in sorted((holders(lost) | restored) - self.gone) if e in self.neighbours]
        change.touched = [n for n in near if n.node.role in (Role.ENTITY, Role.SAGA)]
        if not self.keep_summaries:
            # A node that a later slice touches again is counted then, unless nothing will be left to rewrite.
            later = selection.touched_later
            change.rewritten = [
                n for n in change.touched if n.summary and (n.node.element not in later or not new_summary(n))
            ]
            self._remove_communities(change, near)
        return change

    def _take(self, items: Iterable[Item]) -> list[Item]:
        taken = {item.element: item for item in items if item.element not in self.gone}
        self.gone.update(taken)
        return list(taken.values())

    def _is_stale(self, element: str, lines: set[str]) -> bool:
        """A removed fact's line belongs in a summary again if the fact was learnt anew."""
        neighbour = self.neighbours.get(element)
        return bool(neighbour and lines - {line for fact in neighbour.facts for line in lines_of(fact)})

    def _remove_communities(self, change: Change, near: Sequence[Neighbour]) -> None:
        doomed = [n.node.element for n in near if n.node.role == Role.COMMUNITY]
        doomed += [community for n in change.touched for community in n.communities]
        while doomed:
            community = self.neighbours.get(doomed.pop())
            if community and community.node.element not in self.gone:
                change.nodes += self._take([community.node])
                change.rels += self._take(self.community_links.get(community.node.element, ()))
                doomed += community.communities
