"""The examples in docs/examples, run as they stand."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"


def example(file, name):
    return runpy.run_path(str(EXAMPLES / file))[name]


def test_the_nightly_task_can_be_run_again(service, memory, tmp_path, monkeypatch):
    memory.scope(memory.name("ada__chat")).save()
    export = tmp_path / "tickets.csv"
    export.write_text(f"Ticket,User ID,Email\nT-1,{memory.name('ada')},someone@example.com\nT-2,,\n")
    for name in ("EXPUNGE_URL", "EXPUNGE_TOKEN"):
        monkeypatch.setenv(name, service.env[name])
    erase_tickets = example("nightly_erasure.py", "erase_tickets")

    tickets = erase_tickets(export, "2027-01-02")

    assert [(t["reference"], t["state"], t["facts"]) for t in tickets] == [
        ("T-1", "succeeded", "2"),
        ("T-2", "invalid", "0"),
    ]
    assert memory.snapshot() == {}
    assert erase_tickets(export, "2027-01-02") == tickets


def test_the_button_erases_every_agent_once(service, memory):
    ada = memory.name("ada")
    memory.scope(f"{ada}__chat").scope(f"{ada}__code").save()
    click = example("delete_all_button.py", "delete_all_memories")

    assert [click(service.url, service.token(ada), "click-1") for _ in range(2)] == ["Deleted 12 memories."] * 2
    assert memory.snapshot() == {}
    assert len(list(service.client.jobs(user_id=ada))) == 1


def test_each_audit_entry_leads_to_the_scope_whose_cache_must_go(service, memory):
    ada, team, dropped = memory.name("ada"), memory.name("team"), []
    memory.scope(f"{ada}__chat").scope(f"_graph_{team}").save()
    after = service.http.get("/audit/head").json()["seq"]
    follower = example("drop_caches.py", "drop_caches")(service.client, after, dropped.append)

    service.submit("clear", user_id=ada, agent_id="chat")
    assert next(follower) == after + 1
    service.submit("delete_edge", graph_id=team, edge_id="e1")
    assert next(follower) == after + 2

    assert [(job.user_id, job.agent_id, job.graph_id) for job in dropped] == [(ada, "chat", None), (None, None, team)]
