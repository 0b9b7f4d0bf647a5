"""Direct access to the stores, as the host has it. Nothing here goes through Expunge."""

import secrets
import uuid
from collections import defaultdict
from datetime import UTC, datetime

import neo4j
from qdrant_client import QdrantClient, models


def now():
    return datetime.now(UTC)


class Stores:
    def __init__(self, env):
        self.env = env
        auth = env["EXPUNGE_NEO4J_USER"], env["EXPUNGE_NEO4J_PASSWORD"]
        self.driver = neo4j.GraphDatabase.driver(
            env["EXPUNGE_NEO4J_URI"], auth=auth, telemetry_disabled=True, notifications_min_severity="OFF"
        )
        headers = {"api-key": key} if (key := env.get("EXPUNGE_QDRANT_API_KEY")) else {}
        self.qdrant = QdrantClient(env["EXPUNGE_QDRANT_URL"], headers=headers, check_compatibility=False, timeout=120)
        self._collections = []

    def cypher(self, query, **parameters):
        found = self.driver.execute_query(query, parameters, database_=self.env["EXPUNGE_NEO4J_DATABASE"])
        return [record.data() for record in found.records]

    def new_collection(self, indexed=("group_id", "uuid"), size=2):
        name = f"test_{secrets.token_hex(4)}"
        self.qdrant.create_collection(name, models.VectorParams(size=size, distance=models.Distance.DOT))
        self._collections.append(name)
        for key in indexed:
            self.qdrant.create_payload_index(name, key, models.PayloadSchemaType.KEYWORD)
        return name

    def close(self):
        for name in self._collections:
            self.qdrant.delete_collection(name)
        self.driver.close()
        self.qdrant.close()


class Memory:
    """Writes memories in Graphiti's schema, and reads them back.

    Every owner's name starts with this object's tag, so a test reads and removes only what it made.
    Writes are gathered until `save`.
    """

    def __init__(self, stores, collection):
        self.stores, self.collection, self.tag = stores, collection, f"t{secrets.token_hex(4)}"
        self._nodes, self._rels, self._rows = defaultdict(list), defaultdict(list), []

    def name(self, name):
        return f"{self.tag}{name}"

    def node(self, group, item_id=None, labels="Entity", row=None, **properties):
        """Returns (group, id). Entities get a row, unless told otherwise."""
        item = {"group_id": group, "uuid": item_id or str(uuid.uuid4()), "created_at": now(), **properties}
        self._nodes[labels].append(item)
        if row or (row is None and "Entity" in labels):
            self.row(group, item["uuid"], **({"summary": item["summary"]} if "summary" in item else {}))
        return group, item["uuid"]

    def entity(self, group, item_id=None, labels="Entity", summary="", **properties):
        return self.node(group, item_id, labels, **{"name": "someone", "summary": summary, **properties})

    def episode(self, group, item_id=None, mentions=(), entity_edges=(), **properties):
        fields = {"content": "what was said", "entity_edges": list(entity_edges), **properties}
        episode = self.node(group, item_id, "Episodic", **fields)
        for entity in mentions:
            self.link(episode, "MENTIONS", entity, **{k: v for k, v in properties.items() if k == "created_at"})
        return episode

    def link(self, start, kind, end, item_id=None, group=None, **properties):
        item = {"group_id": group or start[0], "uuid": item_id or str(uuid.uuid4()), "created_at": now(), **properties}
        self._rels[kind].append({"start": start, "end": end, "properties": item})
        return item["group_id"], item["uuid"]

    def fact(self, start, end, item_id=None, text="a fact", row=True, **properties):
        fact = self.link(start, "RELATES_TO", end, item_id, **{"fact": text, "episodes": [], **properties})
        if row:
            self.row(*fact, fact=text)
        return fact

    def row(self, group, item_id, point=None, **payload):
        point = point or str(uuid.uuid4())
        payload = {"group_id": group, "uuid": item_id, "tag": self.tag, **payload}
        self._rows.append(models.PointStruct(id=point, vector=[1, 0], payload=payload))
        return point

    def scope(self, group):
        """A small whole memory: 3 entities, 2 facts, 1 episode, 1 community, 5 links and 5 rows, with fixed ids."""
        ada = self.entity(group, "n1", summary="likes tea\nlives in Oslo")
        tea = self.entity(group, "n2", summary="likes tea")
        oslo = self.entity(group, "n3", summary="lives in Oslo")
        self.fact(ada, tea, "e1", "likes tea", episodes=["ep1"])
        self.fact(ada, oslo, "e2", "lives in Oslo", episodes=["ep1"])
        self.episode(group, "ep1", [ada, tea, oslo], ["e1", "e2"])
        community = self.node(group, "c1", "Community", summary="tea in Oslo")
        for member in (ada, tea):
            self.link(community, "HAS_MEMBER", member)
        return self

    def save(self):
        for labels, items in self._nodes.items():
            self.stores.cypher(f"UNWIND $items AS item CREATE (n{labels and ':' + labels}) SET n = item", items=items)
        if self._rels:
            nodes = "MATCH (n) WHERE n.group_id CONTAINS $tag RETURN n.group_id AS g, n.uuid AS id, elementId(n) AS e"
            elements = {(n["g"], n["id"]): n["e"] for n in self.stores.cypher(nodes, tag=self.tag)}
        for kind, items in self._rels.items():
            self.stores.cypher(
                "UNWIND $items AS item MATCH (a) WHERE elementId(a) = item[0] MATCH (b) WHERE elementId(b) = item[1] "
                f"CREATE (a)-[r:{kind}]->(b) SET r = item[2]",
                items=[[elements[item["start"]], elements[item["end"]], item["properties"]] for item in items],
            )
        if self._rows:
            self.stores.qdrant.upsert(self.collection, self._rows)
        self._nodes, self._rels, self._rows = defaultdict(list), defaultdict(list), []
        return self

    def graph(self):
        """Every node and relationship, by (group, id), with all its properties."""
        found = self.stores.cypher(
            "MATCH (n) WHERE n.group_id CONTAINS $tag RETURN properties(n) AS p, labels(n) AS kind UNION ALL "
            "MATCH (a)-[r]->(b) WHERE r.group_id CONTAINS $tag "
            "RETURN properties(r) AS p, [type(r), a.uuid, b.uuid] AS kind",
            tag=self.tag,
        )
        return {(item["p"]["group_id"], item["p"]["uuid"]): {**item["p"], "kind": item["kind"]} for item in found}

    def rows(self):
        """Every row's payload, by point id."""
        points, _ = self.stores.qdrant.scroll(self.collection, self._mine(), limit=1_000_000)
        return {point.id: point.payload for point in points}

    def row_items(self):
        return sorted((row["group_id"], row["uuid"]) for row in self.rows().values() if type(row["group_id"]) is str)

    def snapshot(self, *, without=(), only=None):
        """Both stores, for comparing before and after. `without` and `only` are group ids."""

        def wanted(group):
            return group not in without and (only is None or group in only)

        graph = {key: item for key, item in self.graph().items() if wanted(key[0])}
        return graph | {point: row for point, row in self.rows().items() if wanted(row["group_id"])}

    def forget(self):
        self.stores.cypher("MATCH (n) WHERE n.group_id CONTAINS $tag DETACH DELETE n", tag=self.tag)
        self.stores.qdrant.delete(self.collection, self._mine())

    def _mine(self):
        return models.Filter(must=[models.FieldCondition(key="tag", match=models.MatchValue(value=self.tag))])
