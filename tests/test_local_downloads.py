"""The local stack's downloads, processes and folder."""

import os
import signal
import subprocess
import sys
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import neo4j
import psutil
import pytest
import redis
from graphiti_core.driver.driver import GraphProvider
from graphiti_core.graph_queries import get_fulltext_indices, get_range_indices
from qdrant_client import QdrantClient, models

from expunge_ops.local import LocalError, downloads, schema
from expunge_ops.local.servers import Server, api_server, free_port, neo4j_server, start_all
from expunge_ops.local.stack import Stack

pytestmark = pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")

RUN_A_STACK = """
import os, sys
from expunge_ops.local.stack import Stack
with Stack(sys.argv[1], os.environ, stores_only=True) as stack:
    stack.wait()
"""


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "expunge"


def test_a_broken_download_is_not_reused(empty_cache, capsys):
    def broken(target, scratch):
        (target / "half").touch()
        raise ConnectionResetError("cut off")

    with pytest.raises(LocalError, match=r"(?s)Could not fetch tool.*cut off"):
        downloads.cached("tool", broken)
    folder = downloads.cached("tool", lambda target, scratch: (target / "whole").touch())
    assert list(folder.iterdir()) == [empty_cache / "tool/whole"]
    assert "Fetching tool" in capsys.readouterr().err


def test_a_killed_download_is_not_reused(empty_cache):
    killed = "cached('tool', lambda target, _: ((target / 'half').touch(), os.kill(os.getpid(), 9)))"
    done = subprocess.run([sys.executable, "-c", f"import os; from {downloads.__name__} import cached; {killed}"])
    assert done.returncode == -signal.SIGKILL
    folder = downloads.cached("tool", lambda target, scratch: (target / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_downloads_at_the_same_time_fetch_once(empty_cache):
    together, fetches = threading.Barrier(4), []

    def fetch(target, scratch):
        fetches.append(target)
        time.sleep(0.2)
        (target / "whole").touch()

    def ask(_):
        together.wait()
        return (downloads.cached("tool", fetch) / "whole").exists()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(ask, range(4)))
    assert len(fetches) == 1


def test_java_is_chosen_by_the_release_that_neo4j_supports(tmp_path, monkeypatch):
    for release in ("1.8.0", "17.0.2", "25"):
        program = tmp_path / release / "bin/java"
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\necho 'openjdk version \"{release}\"' >&2\n")
        program.chmod(0o700)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "missing"))
    monkeypatch.setenv("PATH", str(tmp_path / "1.8.0/bin"))
    monkeypatch.setattr(downloads, "JDK_FOLDERS", [f"{tmp_path.relative_to('/')}/*"])
    assert downloads.java("5.26.30") == tmp_path / "17.0.2/bin/java"
    assert downloads.java("2026.08.1") == tmp_path / "25/bin/java"


def test_a_malformed_neo4j_version_is_refused(empty_cache):
    with pytest.raises(LocalError, match="not a Neo4j version"):
        downloads.neo4j("latest")


def shell(folder, script, **options):
    """A server that runs a script, and is ready once that has printed something."""
    return Server("script", folder, ["sh", "-c", script], lambda: (folder / "script.log").read_text(), **options)


def test_a_failed_start_shows_the_log_and_leaves_nothing_running(tmp_path):
    good = shell(tmp_path / "good", "echo up; sleep 60")
    bad = Server("bad", tmp_path, ["sh", "-c", "echo no such setting; exit 1"], lambda: False)
    with pytest.raises(LocalError, match="no such setting"):
        start_all(good, bad)
    assert not good.running()


def test_a_stop_kills_a_group_that_ignores_it(tmp_path):
    with shell(tmp_path, "trap '' TERM; sleep 60 & echo $!; wait", grace=0.2) as server:
        child = psutil.Process(int(server.log.read_text()))
        assert os.getpgid(child.pid) == server.pid
    eventually(lambda: not alive(child))


def test_a_server_gets_only_the_settings_that_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("EXPUNGE_STRAY", "stray")
    with shell(tmp_path, 'echo "$EXPUNGE_STRAY/$EXPUNGE_GIVEN"; sleep 60', env={"EXPUNGE_GIVEN": "given"}) as server:
        assert server.log.read_text() == "/given\n"


def test_the_indexes_are_graphitis_and_the_one_that_it_lacks():
    theirs = get_range_indices(GraphProvider.NEO4J) + get_fulltext_indices(GraphProvider.NEO4J)
    theirs.append("CREATE INDEX has_member_group_id IF NOT EXISTS FOR ()-[e:HAS_MEMBER]-() ON (e.group_id)")
    assert sorted(schema.index_statements()) == sorted(" ".join(statement.split()) for statement in theirs)


def cypher(env, query):
    with neo4j.GraphDatabase.driver(env["EXPUNGE_NEO4J_URI"], auth=("neo4j", env["EXPUNGE_NEO4J_PASSWORD"])) as driver:
        return [record[0] for record in driver.execute_query(query).records]


def qdrant(env):
    return QdrantClient(env["EXPUNGE_QDRANT_URL"], api_key=env["EXPUNGE_QDRANT_API_KEY"], check_compatibility=False)


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """A stack of stores in its second life, and the settings of its first, in which each store was written to."""
    folder = tmp_path_factory.mktemp("stack")
    with Stack(folder, {}, stores_only=True) as first:
        redis.from_url(first.env["EXPUNGE_REDIS_URL"]).set("kept", "yes")
        cypher(first.env, "CREATE (:Entity {name: 'kept'})")
        qdrant(first.env).upsert("memories", [models.PointStruct(id=1, vector=[1.0] * 1024)])
    with Stack(folder, {}, stores_only=True) as second:
        yield second, first.env


@pytest.fixture
def stores(restarted):
    return restarted[0]


@pytest.fixture
def borrowed(stores):
    """Settings that spare another stack the start of its own Neo4j."""
    return {key: value for key, value in stores.env.items() if "NEO4J" in key}


def test_a_restart_keeps_the_settings_and_the_data(restarted):
    second, env = restarted
    assert second.env == env
    assert redis.from_url(env["EXPUNGE_REDIS_URL"]).get("kept") == b"yes"
    assert cypher(env, "MATCH (n:Entity) RETURN n.name") == ["kept"]
    assert qdrant(env).count("memories").count == 1


def test_the_stores_are_prepared_and_durable(stores):
    assert cypher(stores.env, "SHOW INDEXES YIELD type, state WHERE type <> 'LOOKUP' RETURN state") == ["ONLINE"] * 32
    assert set(qdrant(stores.env).get_collection("memories").payload_schema) == {"group_id", "uuid"}
    assert tomllib.loads(Path(stores.env["EXPUNGE_LAYOUT"]).read_text())["overlay"][0]["collection"] == "memories"
    durable = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    assert redis.from_url(stores.env["EXPUNGE_REDIS_URL"], decode_responses=True).config_get(*durable) == durable


def test_the_stores_listen_on_loopback_and_their_files_are_private(stores):
    for server in stores.servers.values():
        ends = [connection.laddr for connection in psutil.Process(server.pid).net_connections()]
        assert {(end.ip.removeprefix("::ffff:"), end.port) for end in ends} == {("127.0.0.1", server.port)}
    assert [path for path in (stores.folder, *stores.folder.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_the_env_file_suits_a_shell_and_a_plain_split(stores):
    assert dict(line.split("=", 1) for line in (stores.folder / "env").read_text().splitlines()) == stores.env
    shown = subprocess.check_output(["/bin/sh", "-c", "set -a; . ./env; env"], cwd=stores.folder, env={}, text=True)
    assert {f"{key}={value}" for key, value in stores.env.items()} <= set(shown.splitlines())


def test_the_api_gets_no_signing_key_and_no_store(stores, tmp_path):
    withheld = stores.env.keys() - api_server(tmp_path, free_port(), stores.env).env.keys()
    assert withheld == {key for key in stores.env if "NEO4J" in key or "QDRANT" in key} | {"EXPUNGE_SIGNING_KEY"}


def test_a_folder_in_use_is_refused(stores):
    with pytest.raises(LocalError, match="Another stack"), Stack(stores.folder, {}, stores_only=True):
        pass
    assert (stores.folder / "env").exists()


def test_given_settings_win_and_a_named_store_is_not_started(borrowed, tmp_path):
    given = {**borrowed, "EXPUNGE_SERVICE_SECRET": "mine", "EXPUNGE_REPLAY_AFTER": "5"}
    with Stack(tmp_path, {**given, "OTHER": "ignored"}, stores_only=True) as stack:
        assert set(stack.servers) == {"redis", "qdrant"}
        assert stack.env.items() >= {**given, "EXPUNGE_TOKEN": "mine"}.items()
        assert "OTHER" not in stack.env


def test_a_named_store_that_is_down_is_an_error_and_removes_a_stale_env_file(borrowed, tmp_path):
    (tmp_path / "env").write_text("EXPUNGE_URL=stale\n")
    stack = Stack(tmp_path, {**borrowed, "EXPUNGE_QDRANT_URL": f"http://127.0.0.1:{free_port()}"}, stores_only=True)
    with pytest.raises(LocalError, match="EXPUNGE_QDRANT_"), stack:
        pass
    assert not (tmp_path / "env").exists()
    assert not stack.servers["redis"].running()


def test_a_server_that_dies_ends_the_wait_and_can_be_started_again(borrowed, tmp_path):
    with Stack(tmp_path, borrowed, stores_only=True) as stack:
        os.kill(stack.servers["redis"].pid, signal.SIGKILL)
        with pytest.raises(LocalError, match=r"(?s)redis stopped.*Ready to accept"):
            stack.wait()
        stack.servers["redis"].start()
        assert redis.from_url(stack.env["EXPUNGE_REDIS_URL"]).ping()


def test_a_neo4j_password_that_cannot_be_set_is_an_error(tmp_path):
    with pytest.raises(LocalError, match="8 characters"):
        neo4j_server(tmp_path, free_port(), "short").start()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_process_outlives_the_stack(borrowed, tmp_path, number):
    environ = {key: value for key, value in os.environ.items() if not key.startswith("EXPUNGE_")} | borrowed
    script = f"import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL){RUN_A_STACK}"  # in case of nohup
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], env=environ) as parent:
        try:
            eventually((tmp_path / "env").exists)
            children = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.send_signal(number)
    assert len(children) >= 2
    eventually(lambda: not any(map(alive, children)))
    assert (tmp_path / "env").exists() == (number == signal.SIGKILL)
