"""A job past the atomic limit ends as one transaction would, and both as a plain model says."""

import os

import pytest

from tests.support.model import TARGETS, World, found
from tests.support.service import Service, counts, layout_for

# For a longer search: SLICE_SEEDS=100 pytest tests/test_slices.py
SEEDS = range(int(os.environ.get("SLICE_SEEDS", 3)))


@pytest.fixture(scope="module")
def sliced(env, collection, tmp_path_factory):
    """Real slices of two items, and previews of eight."""
    options = {"atomic_limit": 8, "replay_after": 86_400, "concurrency": 1}
    with Service(env, tmp_path_factory.mktemp("sliced"), layout_for(collection), **options) as service:
        yield service


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("how", ["service", "sliced"])
def test_a_job_and_its_preview_match_the_model(request, memory, how, kind, seed):
    service, world, target = request.getfixturevalue(how), World(f"{kind}{seed}"), TARGETS[kind]
    world.write(memory)

    preview = service.run(kind, user_id=memory.name("ada"), dry_run=True, **target)
    assert found(memory) == world.expected()
    job = service.run(kind, user_id=memory.name("ada"), **target)

    expected = world.apply(kind)
    assert found(memory) == world.expected()
    assert (job["state"], job["counts"], job["attempts"]) == ("succeeded", expected, 1)
    assert (preview["state"], preview["counts"]) == ("succeeded", expected)


@pytest.mark.parametrize("kind", ["delete_node", "delete_episode"])
def test_the_target_goes_last(sliced, stores, memory, kind):
    group = memory.name("ada__chat")
    hub = memory.entity(group, "n1", summary="prose")
    memory.episode(group, "ep1")
    for _ in range(30):
        memory.fact(hub, memory.entity(group, labels="Entity:Topic"), episodes=["ep1"])
    memory.save()
    (target,) = TARGETS[kind].values()
    # The target is read first, so a commit between the two reads cannot pass for a fault.
    look = (
        "WITH EXISTS { (:Entity|Episodic {group_id: $group, uuid: $target}) } AS there "
        "RETURN there, COUNT { ()-[:RELATES_TO {group_id: $group}]->() } AS facts"
    )

    job, seen = sliced.submit(kind, user_id=memory.name("ada"), **TARGETS[kind]), set()
    while sliced.job(job)["state"] in ("queued", "running"):
        seen.add(tuple(stores.cypher(look, group=group, target=target)[0].values()))

    episodes = int(kind == "delete_episode")
    assert sliced.job(job)["counts"] == counts(facts=30, entities=1, episodes=episodes, overlay_rows=31)
    assert any(0 < facts < 30 for _, facts in seen)
    assert all(there for there, facts in seen if facts)
