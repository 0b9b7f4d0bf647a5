"""The demo's sample memories. It writes and reads the stores directly, as a host would."""

import uuid
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import httpx
import neo4j

from expunge_ops.local.schema import COLLECTION, VECTORS

# For each group its episodes, and for each episode its facts: id, subject, object, text.
MEMORIES = {
    "ada__chat": {
        "episode-1": [
            ("fact-tea", "ada", "tea", "Ada likes green tea"),
            ("fact-oslo", "ada", "oslo", "Ada lives in Oslo"),
            ("fact-clinic", "ada", "clinic", "Ada visits the clinic"),
            ("fact-address", "clinic", "oslo", "The clinic is in Oslo"),
        ],
        "episode-2": [("fact-cello", "ada", "cello", "Ada plays the cello")],
    },
    "ada__coder": {"episode-3": [("fact-rust", "ada", "rust", "Ada writes Rust")]},
    "ada__travel": {"episode-4": [("fact-train", "ada", "train", "Ada prefers trains")]},
    "bob__chat": {"episode-5": [("fact-coffee", "bob", "coffee", "Bob likes coffee")]},
    "_graph_handbook": {"episode-6": [("fact-leave", "staff", "leave", "Staff have 25 days of leave")]},
}
_WRITE = """
FOREACH (entity IN $entities | CREATE (n:Entity) SET n = entity, n.group_id = $group, n.created_at = $now)
WITH 1 AS done UNWIND $episodes AS episode
CREATE (e:Episodic {uuid: episode.uuid, group_id: $group, created_at: $now, content: episode.content,
  entity_edges: [fact IN episode.facts | fact[0]]})
WITH e, episode UNWIND episode.facts AS fact
MATCH (a:Entity {uuid: fact[1], group_id: $group}), (b:Entity {uuid: fact[2], group_id: $group})
CREATE (a)-[:RELATES_TO {uuid: fact[0], group_id: $group, created_at: $now, fact: fact[3], episodes: [e.uuid]}]->(b)
FOREACH (n IN [a, b] |
  MERGE (e)-[m:MENTIONS]->(n) ON CREATE SET m = {uuid: randomUUID(), group_id: $group, created_at: $now})
"""
_COUNT = """
MATCH (n:Entity|Episodic) RETURN n.group_id AS name, CASE WHEN n:Entity THEN 'entities' ELSE 'episodes' END AS kind
UNION ALL MATCH ()-[r:RELATES_TO]->() RETURN r.group_id AS name, 'facts' AS kind
"""


class Sample:
    def __init__(self, env: Mapping[str, str]) -> None:
        auth = env["EXPUNGE_NEO4J_USER"], env["EXPUNGE_NEO4J_PASSWORD"]
        self._graph = neo4j.GraphDatabase.driver(
            env["EXPUNGE_NEO4J_URI"], auth=auth, telemetry_disabled=True, notifications_min_severity="OFF"
        )
        url, key = f"{env['EXPUNGE_QDRANT_URL']}/collections/{COLLECTION}", env["EXPUNGE_QDRANT_API_KEY"]
        self._overlay = httpx.Client(base_url=url, headers={"api-key": key}, trust_env=False)

    def close(self) -> None:
        self._graph.close()
        self._overlay.close()

    def write(self) -> None:
        for group, told in MEMORIES.items():
            facts = [fact for episode in told.values() for fact in episode]
            entities = [
                {"uuid": name, "name": name, "summary": "\n".join(fact[3] for fact in facts if name in fact[1:3])}
                for name in dict.fromkeys(name for fact in facts for name in fact[1:3])
            ]
            episodes = [{"uuid": e, "facts": f, "content": ". ".join(x[3] for x in f)} for e, f in told.items()]
            self._graph.execute_query(_WRITE, group=group, entities=entities, episodes=episodes, now=datetime.now(UTC))
            self._write_rows(group, [*entities, *({"uuid": fact[0], "fact": fact[3]} for fact in facts)])

    def _write_rows(self, group: str, payloads: list[dict[str, str]]) -> None:
        vector = [1.0] * int(str(VECTORS["size"]))
        points = [{"id": str(uuid.uuid4()), "vector": vector, "payload": {"group_id": group, **p}} for p in payloads]
        self._overlay.put("/points?wait=true", json={"points": points}).raise_for_status()

    def _rows(self) -> list[dict[str, Any]]:
        found = self._overlay.post("/points/scroll", json={"limit": 1000}).raise_for_status()
        return [point["payload"] for point in found.json()["result"]["points"]]

    def census(self) -> Counter[tuple[str, str]]:
        """How many of each kind of thing each group holds."""
        items = Counter((record["name"], record["kind"]) for record in self._graph.execute_query(_COUNT).records)
        return items + Counter((row["group_id"], "rows") for row in self._rows())

    def summaries(self, group: str, entity: str) -> tuple[str, str]:
        """An entity's summary in the graph, and in its row."""
        query = "MATCH (n:Entity {group_id: $group, uuid: $id}) RETURN n.summary"
        [record] = self._graph.execute_query(query, group=group, id=entity).records
        [row] = [row for row in self._rows() if (row["group_id"], row["uuid"]) == (group, entity)]
        return record[0], row["summary"]
