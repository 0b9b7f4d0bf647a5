"""What each kind of job removes and keeps, read from both stores."""

import pytest

from tests.support.service import counts
from tests.support.stores import now

WHOLE_SCOPE = counts(facts=2, entities=3, episodes=1, derived=1, links=5, overlay_rows=5)
KINDS = [
    ("delete_edge", {"edge_id": "e1"}, counts(facts=1, derived=1, links=2, overlay_rows=1, summaries=2)),
    ("delete_node", {"node_id": "n3"}, counts(facts=1, entities=1, derived=1, links=3, overlay_rows=2, summaries=1)),
    ("delete_episode", {"episode_id": "ep1"}, WHOLE_SCOPE),
    ("clear", {"agent_id": "chat"}, WHOLE_SCOPE),
    ("erase_user", {}, WHOLE_SCOPE),
]


@pytest.mark.parametrize(("kind", "target", "expected"), KINDS)
def test_each_kind_counts_what_left_and_spares_a_scope_with_the_same_ids(service, memory, kind, target, expected):
    ada, bob = memory.name("ada"), memory.name("bob")
    memory.scope(f"{ada}__chat").scope(f"{bob}__chat").entity(f"{bob}__chat", "bare")
    before = memory.save().snapshot()

    preview = service.run(kind, user_id=ada, dry_run=True, **target)
    assert (preview["state"], preview["counts"]) == ("succeeded", expected)
    assert memory.snapshot() == before

    job = service.run(kind, user_id=ada, **target)
    assert (job["state"], job["counts"], job["attempts"], job["error"]) == ("succeeded", expected, 1, None)
    assert job["accepted_at"] <= job["as_of"] <= job["finished_at"]
    after = memory.snapshot()
    assert len(before) - len(after) == sum(expected.values()) - expected["summaries"]
    assert memory.snapshot(only=[f"{bob}__chat"]) == {k: v for k, v in before.items() if v["group_id"].startswith(bob)}


@pytest.mark.parametrize(("kind", "target", "expected"), KINDS[:4])
def test_a_namespace_takes_the_first_four_kinds(service, memory, kind, target, expected):
    name = memory.name("team")
    memory.scope(f"_graph_{name}").scope(f"{name}__chat").scope(name).scope(f"_graph_{name}2").save()
    others = memory.snapshot(without=[f"_graph_{name}"])

    assert service.run(kind, graph_id=name, **target)["counts"] == expected
    assert memory.snapshot(without=[f"_graph_{name}"]) == others


def test_an_edge_delete_takes_its_copies_with_it(service, memory):
    group = memory.name("ada__chat")
    memory.scope(group).save()

    service.run("delete_edge", user_id=memory.name("ada"), edge_id="e1")

    graph = memory.graph()
    assert [graph[group, node]["summary"] for node in ("n1", "n2", "n3")] == ["lives in Oslo", "", "lives in Oslo"]
    assert graph[group, "ep1"]["entity_edges"] == ["e2"]
    assert graph[group, "ep1"]["content"] == "what was said"
    assert (group, "c1") not in graph
    assert "tea" not in str(memory.snapshot())


def test_a_node_goes_with_every_relationship_whatever_its_direction_or_group(service, memory):
    ada, other = memory.name("ada__chat"), memory.name("bob__chat")
    hub, near = memory.entity(ada, "hub"), memory.entity(ada, "near")
    far = memory.entity(other, "far", summary="crosses")
    memory.fact(hub, near), memory.fact(near, hub, invalid_at=now()), memory.fact(hub, hub)
    memory.fact(far, hub, text="crosses"), memory.fact(far, far, "own", "stays"), memory.link(near, "LIKES", hub)
    memory.save()

    job = service.run("delete_node", user_id=memory.name("ada"), node_id="hub")

    assert job["counts"] == counts(facts=4, entities=1, links=1, overlay_rows=5, summaries=1)
    assert sorted(memory.graph()) == memory.row_items() == sorted([near, far, (other, "own")])
    assert memory.graph()[far]["summary"] == "stays"


@pytest.mark.parametrize("labels", ["Entity:User", "Entity:Topic", "Entity:Value", "User"])
def test_a_protected_node_is_rejected_until_a_clear(service, memory, labels):
    ada = memory.name("ada")
    memory.entity(f"{ada}__chat", "me", labels, row=True)
    before = memory.save().snapshot()

    job = service.run("delete_node", user_id=ada, node_id="me")
    assert (job["state"], job["error"]["code"]) == ("rejected", "MEMORY_NODE_PROTECTED")
    assert service.run("delete_node", user_id=memory.name("bob"), node_id="me")["error"]["code"] == "MEMORY_NOT_FOUND"
    assert memory.snapshot() == before

    service.run("clear", user_id=ada, agent_id="chat")
    assert memory.snapshot() == {}


def test_an_id_of_another_kind_of_item_is_not_found(service, memory):
    ada = memory.name("ada")
    before = memory.scope(f"{ada}__chat").save().snapshot()

    for kind, field, item_id in [("edge", "edge", "n1"), ("node", "node", "e1"), ("node", "node", "ep1")]:
        assert service.run(f"delete_{kind}", user_id=ada, **{f"{field}_id": item_id})["state"] == "rejected"
    assert memory.snapshot() == before


def test_a_row_left_with_no_item_counts_as_found(service, memory):
    ada = memory.name("ada")
    memory.row(f"{ada}__chat", "lost")
    theirs = memory.row(memory.name("bob__chat"), "lost")
    memory.save()

    job = service.run("delete_edge", user_id=ada, edge_id="lost")

    assert (job["state"], job["counts"]) == ("succeeded", counts(overlay_rows=1))
    assert list(memory.rows()) == [theirs]


def test_a_row_that_lists_several_groups_goes_only_with_its_item(service, memory):
    ada, bob = memory.name("ada__chat"), memory.name("bob__chat")
    memory.entity(ada, "hers", row=False), memory.entity(bob, "his", row=False)
    memory.row([ada, bob], "hers")
    kept = {memory.row([ada, bob], "his"), memory.row([ada, bob], "nobodys")}
    memory.save()

    assert service.run("clear", user_id=memory.name("ada"), agent_id="chat")["counts"]["overlay_rows"] == 1
    assert set(memory.rows()) == kept


def test_a_shared_agents_clear_takes_the_pool_too(service, memory):
    ada = memory.name("ada")
    memory.scope(ada).scope(f"{ada}__shared").scope(f"{ada}__chat").scope(f"{ada}__code").save()

    service.run("clear", user_id=ada, agent_id="chat")
    assert {group for group, _ in memory.graph()} == {ada, f"{ada}__shared", f"{ada}__code"}
    service.run("clear", user_id=ada, agent_id="shared")
    assert {group for group, _ in [*memory.graph(), *memory.row_items()]} == {f"{ada}__code"}


def test_one_owners_jobs_in_one_transaction_count_as_if_each_ran_alone(service, memory):
    ada = memory.name("ada")
    memory.scope(f"{ada}__chat").save()
    targets = [("edge", "e1"), ("edge", "e1"), ("node", "n1"), ("edge", "e2"), ("node", "n3")]
    rows = [{"kind": f"delete_{kind}", "user_id": ada, f"{kind}_id": item_id} for kind, item_id in targets]

    batch = service.client.wait_batch(service.client.submit_batch(rows))

    jobs = list(service.client.jobs(batch_id=batch.batch_id))[::-1]
    assert [job.state for job in jobs] == ["succeeded", "rejected", "succeeded", "rejected", "succeeded"]
    assert [(j.counts.facts, j.counts.entities, j.counts.overlay_rows) for j in jobs[::2]] == [
        (1, 0, 1),
        (1, 1, 2),
        (0, 1, 1),
    ]
    assert memory.row_items() == [(f"{ada}__chat", "n2")]
