"""Each kind of job on each example layout, in stores written with that layout's names."""

import json
import secrets
import tomllib
import uuid
from pathlib import Path

import pytest
from qdrant_client.models import PointStruct

from expunge.layout import Layout
from tests.support.service import counts
from tests.support.stores import now

EXAMPLES = {path.stem: path.read_text() for path in (Path(__file__).parent.parent / "docs" / "layouts").iterdir()}
CODE = "` ' \" {x}) <<id>> $ids DETACH DELETE n //"
EXAMPLES["names like Cypher"] = (
    EXAMPLES["graphiti"]
    + f"[labels]\nentity = {json.dumps('E' + CODE)}\n[types]\nfact = {json.dumps('F' + CODE)}\n[properties]\n"
    + "".join(f"{key} = {json.dumps(key + CODE)}\n" for key in ("id", "group", "summary", "text"))
)


def quoted(name):
    return "`" + name.replace("`", "``") + "`"


class Host:
    """Writes, for each group: episode -> a, b, c; a -tea-> b; a -oslo-> c. Every collection has a row for each."""

    def __init__(self, stores, layout):
        self.stores, self.layout, self.names = stores, layout, layout.properties

    def write(self, group):
        ids = {name: str(uuid.uuid4()) for name in ("a", "b", "c", "tea", "oslo", "episode")}
        names, labels, types = self.names, self.layout.labels, self.layout.types
        summaries = {"a": "likes tea\nin Oslo", "b": "likes tea", "c": "in Oslo"}
        items = {name: {names.summary: text} for name, text in summaries.items()}
        items |= {
            f: {names.text: summaries[n], names.episodes: [ids["episode"]]} for f, n in [("tea", "b"), ("oslo", "c")]
        }
        items["episode"] = {names.entity_edges: [ids["tea"], ids["oslo"]]}
        common = {names.group: group, names.created_at: now()}
        entity, fact, mentions = map(quoted, (labels.entity, types.fact, types.mentions))
        self.stores.cypher(
            f"CREATE (a:{entity} $a), (b:{entity} $b), (c:{entity} $c), (e:{quoted(labels.episode)} $episode), "
            f"(a)-[:{fact} $tea]->(b), (a)-[:{fact} $oslo]->(c) "
            f"FOREACH (n IN [a, b, c] | CREATE (e)-[:{mentions} $common]->(n))",
            common=common,
            **{name: {names.id: ids[name], **common, **item} for name, item in items.items()},
        )
        for table in self.layout.overlay:
            rows = [self._row(table, group, ids[name], summaries.get(name)) for name in ids if name != "episode"]
            self.stores.qdrant.upsert(table.collection, rows)
        return ids

    def _row(self, table, group, item_id, summary):
        payload = {}
        for key, value in ((table.group_key, group), (table.item_key, item_id), (table.summary_key, summary)):
            if key and value:
                parent, _, leaf = key.rpartition(".")
                (payload.setdefault(parent, {}) if parent else payload)[leaf] = value
        return PointStruct(id=str(uuid.uuid4()) if table.item_key else item_id, vector=[1, 0], payload=payload)

    def read(self, group):
        graph = self.stores.cypher(
            "CALL () { MATCH (x) RETURN x UNION ALL MATCH ()-[x]->() RETURN x } "
            "WITH x WHERE x[$key] = $group RETURN properties(x) AS item ORDER BY elementId(x)",
            key=self.names.group,
            group=group,
        )
        tables = (self.stores.qdrant.scroll(table.collection, limit=1000)[0] for table in self.layout.overlay)
        return graph + [point.payload for points in tables for point in points if f"'{group}'" in str(point.payload)]


@pytest.mark.parametrize("example", sorted(EXAMPLES))
def test_every_kind_of_job_on_an_example(own_service, stores, example):
    text = EXAMPLES[example]
    for table in tomllib.loads(text)["overlay"]:
        own = stores.new_collection(indexed=[table["group_key"]])
        text = text.replace(f'collection = "{table["collection"]}"', f'collection = "{own}"')
    layout = Layout.model_validate(tomllib.loads(text))
    service, host, tables = own_service(text), Host(stores, layout), len(layout.overlay)
    ada = f"usr_{secrets.token_hex(4)}"
    group, bystander = (layout.groups.pair.format(user=user, agent="code_review") for user in (ada, f"{ada}0"))
    host.write(bystander)
    ids, before = host.write(group), host.read(bystander)
    whole = counts(facts=2, entities=3, episodes=1, links=3, overlay_rows=5 * tables)

    def run(kind, **target):
        job = service.run(kind, user_id=ada, **target)
        assert job["state"] == "succeeded", job
        return job["counts"]

    assert run("delete_edge", edge_id=ids["tea"]) == counts(facts=1, overlay_rows=tables, summaries=2)
    assert "tea" not in str(host.read(group)) and ids["tea"] not in str(host.read(group))
    assert run("delete_node", node_id=ids["c"]) == counts(
        facts=1, entities=1, links=1, overlay_rows=2 * tables, summaries=1
    )
    assert "Oslo" not in str(host.read(group))
    assert run("delete_episode", episode_id=ids["episode"]) == counts(
        entities=2, episodes=1, links=2, overlay_rows=2 * tables
    )
    for kind, target in (("clear", {"agent_id": "code_review"}), ("erase_user", {})):
        assert host.read(group) == []
        host.write(group)
        assert run(kind, **target) == whole
    assert host.read(group) == []
    assert host.read(bystander) == before
    assert service.run("erase_user", user_id=f"{ada}0")["counts"] == whole
