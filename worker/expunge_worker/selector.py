"""What each kind of job covers in the graph. This is the only step in which the kinds differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from neo4j.time import DateTime

from expunge_worker.faults import Conflict, TooBig
from expunge_worker.graph import Graph, Queries
from expunge_worker.items import Node, Rel, Role, Selection
from expunge_worker.plan import holders, without_proofs
from expunge_worker.scopes import UserGroups
from expunge_worker.work import Work

UNLIMITED = 2**31 - 1


def _cutoff(work: Work) -> datetime | None:
    ms = work.progress.cutoff
    return None if ms is None else datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=ms)


def _is_newer(created_at: Any, work: Work) -> bool:
    cutoff = _cutoff(work)
    return bool(cutoff and isinstance(created_at, DateTime) and created_at.tzinfo and created_at.to_native() > cutoff)


def _group_cutoffs(selections: Iterable[tuple[Work, Selection]]) -> dict[str, datetime]:
    return {group: cutoff for work, picked in selections if (cutoff := _cutoff(work)) for group in picked.groups}


class Selector:
    """Selects for a group of jobs at once, or the next slice of one job.

    No read returns more than `limit` items. If one does fill it, whole jobs are too big; a slice stops there, and takes
    no node before all of its relationships. A real slice removes what it reads, and a preview moves `skip` on instead.
    """

    def __init__(self, graph: Graph, tx: Queries, works: Sequence[Work], limit: int, skip: Counter[str]) -> None:
        self._graph, self._tx, self._layout, self._skip = graph, tx, graph.layout, skip
        self._sliced = works[0].progress.slice is not None
        self._limit = works[0].progress.slice or limit + 1
        self._picked = {work: Selection() for work in works}
        self._dated = any(work.progress.cutoff is not None for work in works)
        self._staying: dict[str, datetime | None] = {}  # nodes that lose only what is older than their cut-off
        self._links: list[Rel] = []

    def select(self, contended: bool) -> dict[Work, Selection]:
        self._pick_edges()
        self._pick_nodes()
        self._pick_episodes()
        self._pick_groups()
        self._attach(contended)
        for work in self._of("delete_episode"):
            self._pick_bare_entities(work)
        for work, picked in self._picked.items():
            if not picked.last:
                self._look_ahead(work, picked)
        nodes = {node.element for picked in self._picked.values() for node in picked.nodes}
        facts = {rel.element for picked in self._picked.values() for rel in picked.rels if rel.role == Role.FACT}
        if not self._sliced and len(nodes) + len(facts) >= self._limit:
            raise TooBig
        return self._picked

    def _of(self, *kinds: str) -> list[Work]:
        return [work for work in self._picked if work.job.kind in kinds]

    def _fills(self, found: Sequence[Any], name: str, picked: Selection) -> bool:
        """Whether a read filled its limit, so that the slice has to stop at it."""
        if len(found) < self._limit:
            return False
        if not self._sliced:
            raise TooBig
        self._skip[name] += len(found)
        picked.last = False
        return True

    def _find(self, query: str, works: Sequence[Work], **parameters: Any) -> Iterator[tuple[Work, list[Any]]]:
        """Looks the jobs' ids up, and pairs each job with what was found in its owner's groups."""
        asking = defaultdict(list)
        for work in works:
            asking[work.job.item_id].append(work)
        if not asking:
            return
        owners = {item_id: [work.job.owner.id for work in askers] for item_id, askers in asking.items()}
        for found in self._tx.ask(query, ids=list(asking), owners=owners, dated=self._dated, **parameters):
            (_, group, item_id, *_), created_at, *_ = found
            for work in asking[item_id]:
                if self._layout.groups.owns(work.job.owner, group) and not _is_newer(created_at, work):
                    yield work, found

    def _find_nodes(self, works: Sequence[Work], *labels: str) -> None:
        protected = self._layout.protected_labels
        for work, (node, _, is_protected) in self._find("find_nodes", works, labels=labels, protected=protected):
            picked = self._picked[work]
            picked.nodes.append(Node._make(node))
            picked.targets.append(Node._make(node))
            picked.protected |= is_protected and work.job.kind == "delete_node"

    def _pick_edges(self) -> None:
        for work, (rel, _) in self._find("find_edges", self._of("delete_edge")):
            self._picked[work].rels.append(Rel._make(rel))

    def _pick_nodes(self) -> None:
        works = self._of("delete_node")
        self._find_nodes(works, self._layout.labels.entity)
        if missing := [work for work in works if not self._picked[work].nodes and not work.job.replay_of]:
            self._graph.survey()
            if labels := [label for label in self._graph.shape.labels if label in self._layout.protected_labels]:
                self._find_nodes(missing, *labels)
        for work in works:
            if self._picked[work].protected:
                self._picked[work] = Selection(protected=True)
        cutoffs = {n.element: cutoff for w in works if (cutoff := _cutoff(w)) for n in self._picked[w].targets}
        if cutoffs:
            self._staying = {node: cutoffs[node] for node in self._tx.ask("find_renewed", cutoffs=cutoffs)}

    def _pick_episodes(self) -> None:
        works = self._of("delete_episode")
        self._find_nodes(works, self._layout.labels.episode)
        for work in works:
            if (picked := self._picked[work]).nodes:
                groups = sorted({node.group or "" for node in picked.nodes})
                page: dict[str, Any] = {"skip": self._skip["facts"], "limit": self._limit}
                facts = self._tx.ask("find_stated", groups=groups, episode=work.job.episode_id, **page)
                picked.rels = list(map(Rel._make, facts))
                if self._fills(facts, "facts", picked):
                    picked.nodes = []

    def _pick_groups(self) -> None:
        works = self._of("clear", "erase_user")
        if not works:
            return
        self._graph.survey()
        self._name_groups(works)
        by_group = defaultdict(list)
        for work in works:
            for group in self._picked[work].groups:
                by_group[group].append(self._picked[work])
        cutoffs = _group_cutoffs(self._picked.items())
        skip = {name: self._skip[name] for name in ("facts", "nodes", "links")}
        facts, nodes, links = self._tx.ask(
            "find_in_groups", cut=bool(cutoffs), groups=list(by_group), cutoffs=cutoffs, skip=skip, limit=self._limit
        )
        first = self._picked[works[0]]
        if self._fills(facts, "facts", first):
            nodes, links = [], []
        elif len(nodes) >= self._limit and self._sliced:
            links, first.last = [], False
        elif self._sliced:
            links, self._links = [], list(map(Rel._make, links))
        else:
            self._fills(max(nodes, links, key=len), "nodes", first)
        for node in map(Node._make, nodes):
            for picked in by_group[node.group or ""]:
                picked.nodes.append(node)
        for rel in map(Rel._make, facts + links):
            for picked in by_group[rel.group or ""]:
                picked.rels.append(rel)

    def _name_groups(self, works: Sequence[Work]) -> None:
        groups = self._layout.groups
        users = UserGroups(groups, [w.job for w in works if w.job.kind == "erase_user" and not w.progress.groups])
        if users.prefixes:
            users.read(self._tx.ask("find_groups", prefixes=list(users.prefixes)))
        for work in works:
            picked = self._picked[work]
            picked.groups = work.progress.groups or sorted({*groups.named(work.job), *users.sure(work.job)})
            picked.doubtful = users.in_doubt(work.job)

    def _attached(self, nodes: Sequence[str], skip: int = 0, limit: int = UNLIMITED) -> list[Rel]:
        found = nodes and self._tx.ask("find_attached", nodes=nodes, cutoffs=self._staying, skip=skip, limit=limit)
        return list(map(Rel._make, found))

    def _attach(self, contended: bool) -> None:
        """A relationship goes with a removed node, whatever its own group."""
        wanted = defaultdict(list)
        for picked in self._picked.values():
            known = Counter([r.start for r in picked.rels] + [r.end for r in picked.rels if r.end != r.start])
            for node in picked.nodes:
                if contended or node.degree != known[node.element]:
                    wanted[node.element].append(picked)
        if contended and wanted:
            self._tx.ask("lock_nodes", nodes=list(wanted))
        first = next(iter(self._picked.values()))
        proven = first.nodes if self._sliced and self._dated and first.groups else []
        rels = self._attached(list(wanted), self._skip["attached"], self._limit + len(proven))
        if full := self._fills(rels[len(proven) :], "attached", first):
            rels = without_proofs(rels, proven)
        for rel in rels:
            for picked in (*wanted.get(rel.start, ()), *wanted.get(rel.end, ())):
                picked.rels.append(rel)
        if full:
            first.nodes = []
        elif self._sliced:
            self._skip["attached"] = 0
            self._skip["nodes"] += len(first.nodes)
            first.rels += self._links
            self._fills(self._links, "links", first)
        for picked in self._picked.values():
            picked.nodes = [node for node in picked.nodes if node.element not in self._staying]

    def _named(self, work: Work) -> dict[str, Any]:
        """What the fragment `named_rel` takes, and the neighbours of this slice."""
        picked = self._picked[work]
        return {
            "targets": [node.element for node in picked.targets],
            "staying": self._staying,
            "episode": work.job.episode_id,
            "stating": [node.group for node in picked.targets],
            "nodes": list(holders(picked)),
            "lost": [rel.element for rel in picked.rels],
        }

    def _pick_bare_entities(self, work: Work) -> None:
        """The entities that an episode's removal leaves with no fact and no mention.

        A real slice takes one with the last of those. A preview removes none of them, so it takes one at first sight.
        """
        picked, named = self._picked[work], self._named(work)
        if not named["nodes"]:
            return
        bare = []
        for found, already in self._tx.ask("find_bare", protected=self._layout.protected_labels, **named):
            node = Node._make(found)
            if not self._layout.groups.owns(work.job.owner, node.group or ""):
                continue
            if already or work.job.dry_run:
                bare.append(node)
            elif not picked.last:
                picked.removed_later.add(node.element)
        rels, lost = self._attached([node.element for node in bare]), set(named["lost"])
        unseen = {rel.element for rel in rels if rel.role in (Role.FACT, Role.MENTION) and rel.element not in lost}
        if unseen and not work.job.dry_run:
            raise Conflict
        picked.nodes += bare
        picked.rels += [rel for rel in rels if rel.element not in unseen]

    def _look_ahead(self, work: Work, picked: Selection) -> None:
        picked.removed_later |= {node.element for node in picked.targets} - self._staying.keys()
        cutoffs, named = _group_cutoffs([(work, picked)]), self._named(work)
        removed, touched = self._tx.ask("find_later", cut=bool(cutoffs), cutoffs=cutoffs, groups=picked.groups, **named)
        picked.removed_later.update(removed)
        picked.touched_later = set(touched)
