"""How each local server is configured, and what shows that it is ready."""

import secrets
import sys
from collections.abc import Mapping
from pathlib import Path

import httpx
import neo4j
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from expunge_ops.local import LocalError, downloads
from expunge_ops.local.process import HOST, Server, free_port, start_all, stop_all

__all__ = [
    "Server",
    "api_server",
    "free_port",
    "neo4j_server",
    "qdrant_server",
    "redis_server",
    "start_all",
    "stop_all",
    "worker_server",
]

PYTHON = (sys.executable, "-P", "-m")  # -P: nothing in the working directory shadows a module
PROBE_SECONDS = 5
NEO4J_USER = "neo4j"
NEO4J_FIRST_PASSWORD = "neo4j"
WORKER_ONLY = ("EXPUNGE_SIGNING_KEY", "EXPUNGE_NEO4J_", "EXPUNGE_QDRANT_")

REDIS_CONF = """\
bind {host}
port {port}
requirepass {password}
appendonly yes
appendfsync always
maxmemory-policy noeviction
save ""
"""
NEO4J_CONF = """\
server.bolt.listen_address={host}:{port}
server.bolt.advertised_address={host}:{port}
server.http.enabled=false
server.https.enabled=false
server.bolt.telemetry.enabled=false
dbms.usage_report.enabled=false
db.tx_log.preallocate=false
server.memory.pagecache.size=512m
"""
# Neo4j 5 does not know these, and an unknown setting stops it.
NEO4J_CALENDAR_CONF = """\
server.fleet_discovery.enabled=false
dbms.fleet_manager.enabled=false
db.query.default_language=CYPHER_25
"""
# Spares a stop ten idle seconds. The setting is internal and gets renamed, so only releases that were tried have it.
NEO4J_QUICK_STOP = {
    "5.26.30": "internal.dbms.bolt.netty_server_shutdown_quiet_period=0\n",
    "2026.08.1": "internal.dbms.bolt.netty_server_shutdown_quiet_period_duration=0s\n",
}
JVM_FLAGS = (
    "-Xms1g",
    "-Xmx1g",
    "-Dio.netty.tryReflectionSetAccessible=true",
    *(f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.nio", "java.io", "sun.nio.ch")),
    "--add-opens=java.base/java.util.concurrent=ALL-UNNAMED",
)


def write_private(path: Path, text: str) -> Path:
    """Renames into place a file that only its owner can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.touch(mode=0o600)
    partial.write_text(text)
    return partial.replace(path)


def redis_server(folder: Path, port: int) -> Server:
    """A durable Redis. Its password is made once, kept in the folder, and is part of the server's `url`."""
    folder = folder.absolute()
    if not (folder / "password").exists():
        write_private(folder / "password", secrets.token_urlsafe(32))
    password = (folder / "password").read_text()
    conf = write_private(folder / "redis.conf", REDIS_CONF.format(host=HOST, port=port, password=password))
    url = f"redis://:{password}@{HOST}:{port}/0"

    def ready() -> object:
        with redis.Redis.from_url(url, socket_timeout=PROBE_SECONDS, retry=Retry(NoBackoff(), 0)) as client:
            return client.ping()

    return Server("redis", folder, [downloads.redis(), conf, "--dir", folder], ready, port=port, url=url)


def neo4j_server(folder: Path, port: int, password: str, version: str = downloads.NEO4J) -> Server:
    """Neo4j Community, with the user `neo4j` and the database `neo4j`."""
    folder, jars, calendar = folder.absolute(), downloads.neo4j(version), not version.startswith("5.")
    conf = NEO4J_CONF.format(host=HOST, port=port) + (NEO4J_CALENDAR_CONF if calendar else "")
    write_private(folder / "neo4j.conf", conf + NEO4J_QUICK_STOP.get(version, ""))
    main = "org.neo4j.server." + ("Neo4jCommunity" if calendar else "CommunityEntryPoint")
    command = [str(downloads.java(version)), *JVM_FLAGS, "-cp", str(jars / "*"), main]
    command += [f"--home-dir={folder}", f"--config-dir={folder}", "--console-mode"]
    url = f"bolt://{HOST}:{port}"
    return Server("neo4j", folder, command, lambda: _neo4j_ready(url, password), port=port, url=url)


def _neo4j_ready(url: str, password: str) -> bool:
    try:
        _run(url, password, "neo4j", "RETURN 1")
    except neo4j.exceptions.AuthError:
        _set_first_password(url, password)
        return False
    return True


def _set_first_password(url: str, password: str) -> None:
    change = "ALTER CURRENT USER SET PASSWORD FROM $old TO $new"
    try:
        _run(url, NEO4J_FIRST_PASSWORD, "system", change, {"old": NEO4J_FIRST_PASSWORD, "new": password})
    except neo4j.exceptions.ClientError as error:
        advice = "It needs 8 characters or more, and must be the one that its folder was first started with."
        raise LocalError(f"The local Neo4j refused the password. {advice}") from error


def _run(url: str, password: str, database: str, query: str, parameters: dict[str, str] | None = None) -> None:
    with (
        neo4j.GraphDatabase.driver(url, auth=(NEO4J_USER, password), telemetry_disabled=True) as driver,
        driver.session(database=database) as session,
    ):
        session.run(query, parameters).consume()


def qdrant_server(folder: Path, port: int, api_key: str = "") -> Server:
    """Qdrant's engine behind the REST front. With a key, a call needs it in the `api-key` header."""
    folder, url = folder.absolute(), f"http://{HOST}:{port}"
    command = [*PYTHON, "expunge_ops.local.qdrant_front", str(folder / "collections"), str(port)]

    def ready() -> object:
        return _get(f"{url}/collections", {"api-key": api_key})

    return Server("qdrant", folder, command, ready, {"QDRANT__SERVICE__API_KEY": api_key}, port, url)


def api_server(folder: Path, port: int, settings: Mapping[str, str]) -> Server:
    """The API, which gets neither the signing key nor a way into the stores."""
    env = {key: value for key, value in settings.items() if not key.startswith(WORKER_ONLY)}
    command = [*PYTHON, "expunge_ops", "api", "--host", HOST, "--port", str(port)]
    url = f"http://{HOST}:{port}"
    return Server("api", folder, command, lambda: _get(f"{url}/readyz", {}), env, port, url, grace=10)


def worker_server(folder: Path, api_url: str, settings: Mapping[str, str]) -> Server:
    """A worker, ready once the API lists one."""

    def ready() -> object:
        token = settings["EXPUNGE_SERVICE_SECRET"]
        return _get(f"{api_url}/stats", {"Authorization": f"Bearer {token}"}).json()["workers"]

    return Server("worker", folder, [*PYTHON, "expunge_ops", "worker"], ready, settings)


def _get(url: str, headers: dict[str, str]) -> httpx.Response:
    # Plain HTTP on loopback: no proxy applies, and loading the trust store for each probe would only burn time.
    return httpx.get(url, headers=headers, timeout=PROBE_SECONDS, trust_env=False, verify=False).raise_for_status()
