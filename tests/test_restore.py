"""What needs stores of its own: the runbook in docs/restore.md, and a graph with no index."""

import os
import shutil

import pytest

from expunge_ops.local.servers import start_all, stop_all
from expunge_ops.local.stack import Stack
from tests.support.command import expunge
from tests.support.model import TARGETS, World, found
from tests.support.service import Service, layout_for
from tests.support.stores import Memory, Stores, now


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    given = {name: value for name, value in os.environ.items() if name.startswith("EXPUNGE_LOCAL_")}
    with Stack(tmp_path_factory.mktemp("own"), given, stores_only=True) as stack:
        yield stack


@pytest.fixture(scope="module")
def stores(stack):
    stores = Stores(stack.env)
    yield stores
    stores.close()


@pytest.fixture(scope="module")
def collection(stores):
    return stores.new_collection(indexed=("group_id", "uuid", "tag"))


@pytest.fixture(scope="module")
def service(stack, collection):
    options = {"replay_after": 86_400, "concurrency": 1}
    with Service(stack.env, stack.folder / "service", layout_for(collection), **options) as service:
        yield service


def copy_stores(stack, source, destination):
    servers = [stack.servers["neo4j"], stack.servers["qdrant"]]
    stop_all(*servers)
    for server in servers:
        shutil.rmtree(destination / server.name, ignore_errors=True)
        shutil.copytree(source / server.name, destination / server.name)
    start_all(*servers)


def restart_host(stores):
    """The old driver's bookmarks are ahead of the restored database."""
    fresh = Stores(stores.env)
    stores.driver, fresh.driver = fresh.driver, stores.driver
    fresh.close()


def test_a_replay_after_a_real_restore_erases_again_and_spares_the_new(stack, stores, collection, request, tmp_path):
    memory = Memory(stores, collection)
    for kind in TARGETS:
        memory.scope(memory.name(f"{kind}__chat"))
    backed_up, since = memory.save().snapshot(), now()
    copy_stores(stack, stack.folder, tmp_path)

    service = request.getfixturevalue("service")
    jobs = [service.run(kind, user_id=memory.name(kind), **target) for kind, target in TARGETS.items()]
    erased = memory.snapshot()

    copy_stores(stack, tmp_path, stack.folder)
    restart_host(stores)
    assert memory.snapshot() == backed_up != erased
    for kind in TARGETS:
        group = memory.name(f"{kind}__chat")
        cat = memory.entity(group, "cat", summary="purrs")
        memory.fact(cat, cat, "new", "purrs", episodes=["ep2"])
        memory.episode(group, "ep2", [cat], ["new"])
    new = {key: item for key, item in memory.save().snapshot().items() if key not in backed_up}

    done = expunge(service.env, "replay", "--since", since.isoformat())

    assert done.returncode == 0, done.stderr
    assert "Jobs replayed: 5 of 5 (5 changed something, 0 failed)" in done.stdout
    assert memory.snapshot() == erased | new
    replays = {job.replay_of: job.counts.model_dump() for job in service.client.jobs() if job.replay_of}
    assert replays == {job["job_id"]: job["counts"] for job in jobs}

    again = expunge(service.env, "replay", "--since", since.isoformat())
    assert "Jobs replayed: 5 of 5 (0 changed something, 0 failed)" in again.stdout
    assert len(service.entries()) == 10


@pytest.fixture(scope="module")
def no_index(service, stores):
    for index in stores.cypher("SHOW INDEXES YIELD name, owningConstraint WHERE owningConstraint IS NULL RETURN name"):
        stores.cypher(f"DROP INDEX `{index['name']}`")
    service.workers[0].start()  # it would go by the old list for a few seconds
    return service


@pytest.mark.parametrize("kind", TARGETS)
def test_each_kind_works_with_no_index(no_index, memory, kind):
    world = World(f"{kind}1")
    world.write(memory)

    job = no_index.run(kind, user_id=memory.name("ada"), **TARGETS[kind])

    assert job["counts"] == world.apply(kind)
    assert found(memory) == world.expected()
