"""Layouts other than the local stack's, read from both stores."""

import uuid

import pytest
from qdrant_client.models import PointStruct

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


@pytest.mark.parametrize("key", ["collection", "group_key", "summary_key"])
def test_a_misspelt_name_fails_the_job_and_deletes_nothing(own_service, memory, collection, key):
    before = memory.scope(memory.name("ada__chat")).save().snapshot()
    service = own_service(layout_for(collection).replace(f'{key} = "', f'{key} = "typo'))

    job = service.run("delete_edge", user_id=memory.name("ada"), edge_id="e1")

    assert (job["state"], job["error"]["code"]) == ("failed", "LAYOUT_MISMATCH")
    assert "typo" in job["error"]["message"]
    assert memory.snapshot() == before
