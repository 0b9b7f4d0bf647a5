"""The Qdrant front, held to a real server's recorded replies and driven through the real client."""

import json
import multiprocessing
import random
import re
import signal
import time
import uuid
from pathlib import Path

import httpx
import pytest
from qdrant_client import QdrantClient, models

from expunge_ops.local.qdrant_collections import Collections
from expunge_ops.local.qdrant_front import call
from expunge_ops.local.servers import free_port, qdrant_server

KEY = "a-key-for-this-test"
RECORDED = [json.loads(line) for line in (Path(__file__).parent / "data/qdrant-replies.jsonl").read_text().splitlines()]
SMALL = models.VectorParams(size=2, distance=models.Distance.DOT)

pytestmark = pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")


def connect(server):
    return QdrantClient(server.url, api_key=KEY, check_compatibility=False, trust_env=False)


def raw(server, key=KEY):
    return httpx.Client(base_url=server.url, headers={"api-key": key}, trust_env=False)


def where(key, value):
    return models.Filter(must=[models.FieldCondition(key=key, match=models.MatchValue(value=value))])


def contents(client, name, only=None):
    return {point.id: point.payload for point in client.scroll(name, only, limit=100_000)[0]}


@pytest.fixture
def own_front(tmp_path):
    with qdrant_server(tmp_path, free_port(), KEY) as server:
        yield server


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    with qdrant_server(tmp_path_factory.mktemp("front"), free_port(), KEY) as server:
        yield server


@pytest.fixture(scope="module")
def client(front):
    return connect(front)


@pytest.fixture
def rows(client):
    """The name of a collection with four rows."""
    name = uuid.uuid4().hex
    payloads = [
        {"group": "ada", "meta": {"id": "a", "text": "one"}, "tags": [{"k": "x", "v": 1}, {"k": "y", "v": 2}], "n": 1},
        {"group": "ada", "meta": {"id": "b", "text": "two"}, "tags": [{"k": "x", "v": 2}], "n": 2},
        {"group": ["ada", "bob"], "meta": {"id": "c"}, "n": 3},
        {"group": None},
    ]
    client.create_collection(name, SMALL)
    client.upsert(name, models.Batch(ids=[1, 2, 3, 4], vectors=[[n, 1] for n in (1, 2, 3, 4)], payloads=payloads))
    yield name
    client.delete_collection(name)


def comparable(reply):
    """Leaves out what depends on the machine or on the request's white space."""
    reply.pop("time", None)
    if isinstance(reply.get("result"), dict):
        reply["result"].pop("segments_count", None)
    return json.loads(re.sub(r" at line \d+ column \d+", "", json.dumps(reply)))


def test_answers_the_recorded_calls_as_the_real_server_did(own_front):
    connect(own_front).create_collection("memories", SMALL)  # the recorded server had it
    assert len(RECORDED) == 35
    with raw(own_front) as http:
        for sent in RECORDED:
            reply = http.request(sent["method"], sent["path"], json=sent["body"])
            assert reply.status_code == sent["status"], sent["what"]
            assert comparable(reply.json()) == comparable(sent["reply"]), sent["what"]


def test_collections_come_and_go(client):
    client.create_collection("brief", {"text": SMALL})
    client.create_payload_index("brief", "group", models.PayloadSchemaType.KEYWORD)
    client.upsert("brief", models.Batch(ids=[1, 2], vectors={"text": [[1, 0], [0, 1]]}, payloads=[{"group": "a"}, {}]))
    info = client.get_collection("brief")
    assert (info.points_count, info.payload_schema["group"].points) == (2, 1)
    assert client.retrieve("brief", [2], with_vectors=True)[0].vector == {"text": [0, 1]}
    assert "brief" in [collection.name for collection in client.get_collections().collections]
    assert client.delete_collection("brief", timeout=5)
    assert not client.collection_exists("brief")
    client.create_collection("brief", SMALL)
    assert client.count("brief").count == 0


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ({"must": {"key": "group", "match": {"value": "bob"}}}, {3}),
        ({"must": [{"key": "meta.id", "match": {"any": ["a", "c", "z"]}}]}, {1, 3}),
        ({"must": [{"key": "meta.id", "match": {"except": ["a"]}}]}, {2, 3}),
        ({"should": [{"has_id": [1, 9]}, {"is_empty": {"key": "meta"}}]}, {1, 4}),
        ({"must": [{"is_null": {"key": "group"}}]}, {4}),
        ({"must": [{"key": "n", "range": {"gt": 1, "lte": 2}}]}, {2}),
        ({"must_not": [{"should": [{"has_id": [1]}, {"must": [{"has_id": [2, 3]}, {"has_id": [3]}]}]}]}, {2, 4}),
        ({"must": [{"has_id": []}]}, set()),
        (
            {
                "must": {
                    "nested": {
                        "key": "tags",
                        "filter": {
                            "must": [{"key": "k", "match": {"value": "x"}}, {"key": "v", "match": {"value": 2}}]
                        },
                    }
                }
            },
            {2},
        ),
    ],
)
def test_filters_select_the_same_rows_for_a_read_and_a_delete(client, rows, condition, ids):
    only = models.Filter.model_validate(condition)
    assert set(contents(client, rows, only)) == ids
    client.delete(rows, only, ordering=models.WriteOrdering.STRONG)
    assert set(contents(client, rows)) == {1, 2, 3, 4} - ids


def test_a_scroll_returns_what_it_is_asked_for(client, rows):
    points, following = client.scroll(
        rows, limit=1, with_payload=["meta.id", "n"], with_vectors=True, consistency="majority", timeout=5
    )
    assert (points[0].payload, points[0].vector, following) == ({"meta": {"id": "a"}, "n": 1}, [1, 1], 2)


def test_a_query_finds_the_nearest_rows(client, rows):
    found = client.query_points(rows, [1.0, 0.0], query_filter=where("group", "ada"), limit=2).points
    assert [(point.id, point.score, point.payload["n"]) for point in found] == [(3, 3, 3), (2, 2, 2)]


def test_setting_a_payload_under_a_key_keeps_its_siblings(client, rows):
    only = models.Filter(must=[models.HasIdCondition(has_id=[1, 99])])
    change = models.SetPayload(payload={"text": ""}, key="meta", filter=only)
    client.batch_update_points(rows, [models.SetPayloadOperation(set_payload=change)])
    client.set_payload(rows, {"text": "new"}, [3], key="meta")
    assert [point.payload["meta"] for point in client.retrieve(rows, [1, 2, 3])] == [
        {"id": "a", "text": ""},
        {"id": "b", "text": "two"},
        {"id": "c", "text": "new"},
    ]


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "points/delete", {"filter": {"mustt": [{"has_id": [1]}]}}, 400),
        ("POST", "points/delete", {"filter": {"must": [{"key": "group"}]}}, 400),
        ("POST", "points/delete", {"filter": {"must": [{"key": "group", "match": {"value": None}}]}}, 400),
        ("POST", "points/delete", {"filter": {"must": [{"key": "n", "values_count": {"gt": 5}}]}}, 400),
        ("POST", "points/delete", {"filter": {"must": [{"has_id": [1], "extra": 1}]}}, 400),
        ("POST", "points/delete", {"filter": {}, "shard_key": "a"}, 400),
        ("POST", "points/delete", {"filter": []}, 400),
        ("POST", "points/delete", {"points": [True]}, 400),
        ("POST", "points/delete", {"points": [1, -1]}, 400),
        ("POST", "points/delete", {}, 400),
        ("POST", "points/delete", [1], 400),
        ("POST", "points/delete?wiat=true", {"points": [1]}, 400),
        (
            "POST",
            "points/batch",
            {"operations": [{"delete": {"points": [1]}}, {"clear_payload": {"points": [2]}}]},
            400,
        ),
        ("PUT", "points", {"points": [{"id": 1, "vector": [1, 2, 3]}]}, 400),
        ("PUT", "points", {"points": [{"id": 1, "vector": {"other": [1, 2]}}]}, 400),
        ("PUT", "points", {"batch": {"ids": [1, 2], "vectors": [[1, 2]]}}, 400),
        ("POST", "points/scroll", {"limit": 0}, 422),
        ("POST", "points/payload/clear", {"points": [1]}, 404),
    ],
)
def test_refuses_what_it_does_not_know_and_changes_nothing(front, client, rows, method, path, body, status):
    before = contents(client, rows)
    with raw(front) as http:
        reply = http.request(method, f"/collections/{rows}/{path}", json=body)
    assert (reply.status_code, list(reply.json()["status"])) == (status, ["error"])
    assert contents(client, rows) == before


def test_a_name_that_is_no_plain_folder_name_is_refused(front):
    with raw(front) as http:
        assert http.put("/collections/.hidden", json={"vectors": {"size": 2, "distance": "Dot"}}).status_code == 422


@pytest.mark.parametrize("key", ["", "another-key"])
def test_needs_its_key(front, client, rows, key):
    with raw(front, key) as http:
        assert http.delete(f"/collections/{rows}").status_code == 401
    assert client.collection_exists(rows)


def write_at_random(client, chance, expected):
    """Makes one write, and the same change in `expected`."""
    ids, group, stamp = chance.sample(range(20), 3), chance.choice("abc"), chance.randrange(10**6)
    points = [models.PointStruct(id=one, vector=[1, 0], payload={"group": group, "stamp": stamp}) for one in ids]
    members = [one for one, payload in expected.items() if payload["group"] == group]
    match chance.choice(["upsert", "insert_only", "insert_only", "delete", "clear", "set"]):
        case "upsert" | "insert_only" as mode:
            client.upsert("rows", points, update_mode=models.UpdateMode(mode))
            expected.update({p.id: p.payload for p in points if mode == "upsert" or p.id not in expected})
        case "set":
            client.set_payload("rows", {"stamp": stamp}, where("group", group))
            expected.update({one: {"group": group, "stamp": stamp} for one in members})
        case kind:
            client.delete("rows", ids if kind == "delete" else where("group", group))
            for one in ids if kind == "delete" else members:
                expected.pop(one, None)


def test_completed_writes_and_deletes_outlive_kills_and_restarts(own_front):
    client, chance, expected = connect(own_front), random.Random(1), {}
    client.create_collection("rows", SMALL)
    client.create_payload_index("rows", "group", models.PayloadSchemaType.KEYWORD)
    for end in (own_front.kill, own_front.stop, own_front.kill, own_front.kill):
        for _ in range(60):
            write_at_random(client, chance, expected)
        end()
        own_front.start()
        assert contents(client, "rows") == expected
        by_index = {hit.value: hit.count for hit in client.facet("rows", "group", exact=True).hits}
        assert sum(by_index.values()) == len(expected)


@pytest.mark.parametrize("mode", ["upsert", "insert_only"])
def test_cleared_rows_stay_gone_after_a_restart(own_front, mode):
    client = connect(own_front)
    client.create_collection("rows", SMALL)
    points = [models.PointStruct(id=n, vector=[1, 0], payload={"group": "ab"[n % 2]}) for n in range(100)]
    client.upsert("rows", points, update_mode=models.UpdateMode(mode))
    client.delete("rows", where("group", "a"))
    for end in (own_front.kill, own_front.stop):
        end()
        own_front.start()
        assert set(contents(client, "rows")) == set(range(1, 100, 2))


def random_operation(chance):
    ids, payload = chance.sample(range(300), 50), {"group": chance.choice("abc"), "stamp": chance.randrange(10**6)}
    batch = {"ids": ids, "vectors": [[1, 0]] * 50, "payloads": [payload] * 50}
    group = {"must": [{"key": "group", "match": {"value": chance.choice("abc")}}]}
    return chance.choice(
        [
            {"upsert": {"batch": batch}},
            {"upsert": {"batch": batch, "update_mode": "insert_only"}},
            {"delete": {"points": ids}},
            {"delete": {"filter": group}},
            {"set_payload": {"payload": payload, "filter": group}},
            {"set_payload": {"payload": payload, "filter": {"must": [{"has_id": ids[:1]}]}}},
        ]
    )


def check_write_and_die_flushing(folder, seed):
    """One life of a collection, with no HTTP in front, since a flush cannot be aimed at from outside."""
    chance, collections, before = random.Random(seed), Collections(folder / "data"), folder / "before.json"
    if before.exists():
        assert collections["rows"].scroll(limit=300) == json.loads(before.read_text())
    else:
        collections.create("rows", {"size": 2, "distance": "Dot"})
        call(collections, "PUT", "/collections/rows/index", {"field_name": "group", "field_schema": "keyword"}, True)

    def write():
        operations = [random_operation(chance) for _ in range(15)]
        call(collections, "POST", "/collections/rows/points/batch", {"operations": operations}, True)

    write()
    started = time.monotonic()
    collections.flush()
    flush_seconds = time.monotonic() - started
    write()
    before.write_text(json.dumps(collections["rows"].scroll(limit=300)))
    signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, flush_seconds))  # with no handler, as sudden as a kill
    collections.flush()


def test_a_kill_during_a_flush_loses_no_write_and_brings_no_row_back(tmp_path):
    processes, endings = multiprocessing.get_context("forkserver"), set()
    processes.set_forkserver_preload([__name__])
    for seed in range(40):
        life = processes.Process(target=check_write_and_die_flushing, args=(tmp_path, seed))
        life.start()
        life.join()
        endings.add(life.exitcode)
    assert endings - {0} == {-signal.SIGALRM}
