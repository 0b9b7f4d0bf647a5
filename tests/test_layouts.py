"""Layouts other than the local stack's, read from both stores."""

import uuid

import pytest
from qdrant_client import QdrantClient
from qdrant_client.models import PointStruct, VectorParams

from expunge_ops.local.servers import free_port, qdrant_server
from tests.support.service import layout_for


def test_point_ids_integer_ids_and_nested_keys(own_service, stores, memory):
    by_point, nested = stores.new_collection(indexed=()), stores.new_collection(indexed=())
    service = own_service(
        f'[groups]\npair = "{{agent}}:{{user}}"\n[[overlay]]\ncollection = "{by_point}"\ngroup_key = "g"\n'
        f'[[overlay]]\ncollection = "{nested}"\ngroup_key = "m.g"\nitem_key = "m.id"\nsummary_key = "m.s"\n'
    )
    ada, odd = memory.name("ada"), str(uuid.uuid4())
    group = f"chat:{ada}"
    node = memory.entity(group, "1", summary="likes tea", row=False)
    memory.fact(node, node, "2", "likes tea", row=False), memory.entity(group, f"{{{odd}}}", row=False)
    memory.save()
    stores.qdrant.upsert(by_point, [PointStruct(id=p, vector=[1, 0], payload={"g": group}) for p in (1, 2, odd)])
    rows = [{"g": group, "id": 1, "s": "likes tea"}, {"g": group, "id": 2}, {"g": group, "id": 2}]
    stores.qdrant.upsert(nested, [PointStruct(id=n, vector=[1, 0], payload={"m": m}) for n, m in enumerate(rows)])

    def left(name):
        return {point.id: point.payload for point in stores.qdrant.scroll(name)[0]}

    for missing in (odd, "edge-abc123"):
        assert service.run("delete_edge", user_id=ada, edge_id=missing)["state"] == "rejected"
    assert service.run("delete_edge", user_id=ada, edge_id="2")["counts"]["overlay_rows"] == 3
    assert (set(left(by_point)), left(nested)) == ({1, odd}, {0: {"m": {"g": group, "id": 1, "s": ""}}})
    assert service.run("erase_user", user_id=ada)["state"] == "succeeded"
    assert memory.graph() == left(by_point) == left(nested) == {}


def test_an_id_that_qdrant_cannot_take_as_a_point_id(own_service, stores, memory):
    name = stores.new_collection(indexed=())
    service = own_service(layout_for(memory.collection) + f'[[overlay]]\ncollection = "{name}"\ngroup_key = "g"\n')
    ada = memory.name("ada")
    node = memory.entity(f"{ada}__chat")
    memory.fact(node, node, "edge-abc123")
    memory.save()

    paths = ["edge-abc123", "edge-abc123", "%20edge"]
    answers = [service.http.delete(f"/memories/chat/edges/{path}", headers=service.as_user(ada)) for path in paths]

    assert [answer.status_code for answer in answers] == [200, 404, 422]
    assert list(memory.graph()) == memory.row_items() == [node]
    assert [job.attempts for job in service.client.jobs()] == [1, 1]


@pytest.mark.parametrize(
    ("group", "item", "payload"),
    [("chat", ["e1", "e2"], {}), (None, "e1", {}), ("chat", "n1", {"summary": ["likes tea"]})],
)
def test_a_row_that_can_be_neither_deleted_nor_passed_over_is_no_success(service, memory, group, item, payload):
    ada = memory.name("ada")
    odd = memory.scope(f"{ada}__chat").row(group and f"{ada}__{group}", item, **payload)
    memory.save()

    job = service.run("delete_edge", user_id=ada, edge_id="e1")

    assert (job["state"], job["error"]["code"], job["counts"]["overlay_rows"]) == ("failed", "LAYOUT_MISMATCH", 1)
    assert odd in memory.rows()


def test_cleared_rows_stay_gone_over_a_restart_however_they_were_written(own_service, memory, tmp_path):
    ada = memory.name("ada")
    with qdrant_server(tmp_path, free_port()) as qdrant:
        client = QdrantClient(qdrant.url, check_compatibility=False)
        client.create_collection("rows", VectorParams(size=2, distance="Dot"))
        for first, mode in ((0, "upsert"), (10, "insert_only")):
            payloads = [{"group_id": f"{user}__chat", "uuid": "lost"} for user in (ada, ada, "bob")]
            points = [PointStruct(id=first + n, vector=[1, 0], payload=p) for n, p in enumerate(payloads)]
            client.upsert("rows", points, update_mode=mode)
        job = own_service(layout_for("rows"), qdrant_url=qdrant.url).run("clear", user_id=ada, agent_id="chat")
        qdrant.kill()
        qdrant.start()
        assert (job["counts"]["overlay_rows"], [point.id for point in client.scroll("rows")[0]]) == (4, [2, 12])


def test_a_missing_database_is_an_error_and_not_an_empty_one(own_service):
    job = own_service(neo4j_database="absent").run("clear", user_id="ada", agent_id="chat")
    assert (job["state"], job["error"]["code"], job["error"]["store"]) == ("failed", "LAYOUT_MISMATCH", "neo4j")


@pytest.mark.parametrize("key", ["collection", "group_key", "summary_key"])
def test_a_misspelt_name_fails_the_job_and_deletes_nothing(own_service, memory, collection, key):
    before = memory.scope(memory.name("ada__chat")).save().snapshot()
    service = own_service(layout_for(collection).replace(f'{key} = "', f'{key} = "typo'))

    job = service.run("delete_edge", user_id=memory.name("ada"), edge_id="e1")

    assert (job["state"], job["error"]["code"]) == ("failed", "LAYOUT_MISMATCH")
    assert "typo" in job["error"]["message"]
    assert memory.snapshot() == before
