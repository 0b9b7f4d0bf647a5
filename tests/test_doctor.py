"""What `expunge doctor` finds. It reads the whole database, so each test asserts only on its own findings."""

from tests.support.command import expunge
from tests.support.service import layout_for


def test_it_reports_faults_safely_and_changes_nothing(env, memory, collection, tmp_path):
    label, group = memory.name("Thing"), memory.name("a__b__\x1b")
    memory.entity(group, labels=label, summary="xyzzy", created_at="today", row=True)
    before = memory.save().snapshot()
    (tmp_path / "layout").write_text(f'{layout_for(collection)}[labels]\nentity = "{label}"\n')

    done = expunge(env | {"EXPUNGE_LAYOUT": str(tmp_path / "layout")}, "doctor")

    assert (done.returncode, done.stderr) == (1, "")
    for finding in ("several owners", f"1 of 1 '{label}' items have no date", f"(x:`{label}`) ON (x.`uuid`)"):
        assert finding in done.stdout
    assert "xyzzy" not in done.stdout and "\x1b" not in done.stdout
    assert memory.snapshot() == before


def test_a_wrong_password_is_a_finding(env):
    done = expunge(env | {"EXPUNGE_NEO4J_PASSWORD": "xyzzy-wrong"}, "doctor")
    assert (done.returncode, done.stderr) == (1, "")
    assert "EXPUNGE_NEO4J_PASSWORD" in done.stdout and "xyzzy" not in done.stdout
