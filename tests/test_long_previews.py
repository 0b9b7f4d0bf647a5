"""A dry run past the atomic limit is one long task, which must not hold up other owners' requests."""

from tests.support.faults import assert_ended_once, rig_for, star

LOOK_AHEAD = b"given.targets"  # only a slice that is not its job's last sends this


def test_an_erasure_ends_while_more_long_previews_are_due_than_there_are_processes(env, collection, memory, tmp_path):
    users, bob = [memory.name(f"user{n}") for n in range(4)], memory.name("bob")
    large = [star(memory, user, 60) for user in users]
    small = star(memory, bob)
    with rig_for(env, tmp_path, collection, atomic_limit=20) as rig:
        rig.workers[0].stop()
        held = rig.to_neo4j.on(LOOK_AHEAD, "hold_request", times=None)
        previews = [rig.submit("delete_node", user_id=user, node_id="hub", dry_run=True) for user in users]
        behind = [rig.submit("delete_edge", user_id=user, edge_id="e0") for user in users]
        erasure = rig.submit("delete_node", user_id=bob, node_id="hub")
        rig.workers[0].start()

        held.wait()
        assert rig.job(erasure, wait=15)["state"] == "succeeded"
        assert rig.job(rig.submit("clear", user_id=bob, agent_id="chat"), wait=15)["state"] == "succeeded"
        assert {rig.job(job)["finished_at"] for job in previews + behind} == {None}

        held.release()
        assert_ended_once(rig, erasure, small)
        assert [(job["counts"], job["attempts"]) for job in map(rig.ended, previews)] == [(n, 1) for n in large]
        assert [rig.ended(job)["counts"]["facts"] for job in behind] == [1] * 4
    assert not [item for group, item in memory.graph() if group.startswith(bob)]
