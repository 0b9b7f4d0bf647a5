"""The whole service in one folder: the three stores, the API and a worker."""

import fcntl
import json
import re
import secrets
import shlex
import signal
import stat
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from expunge import keys
from expunge_ops.local import LocalError, downloads, schema, servers
from expunge_ops.local.process import HOST, Server, free_port, start_all, stop_all
from expunge_ops.local.servers import write_private

WATCH_SECONDS = 0.2


class Stack:
    """Starts on entry and stops on exit. In between, SIGINT, SIGTERM and SIGHUP raise KeyboardInterrupt.

    The EXPUNGE_ settings in `environ` win over generated ones, and a store whose URL is among them is not started.
    """

    def __init__(self, folder: Path, environ: Mapping[str, str], stores_only: bool = False) -> None:
        self.folder, self.stores_only = Path(folder).absolute(), stores_only
        self.env: dict[str, str] = {}
        self.servers: dict[str, Server] = {}
        self._given = {key: value for key, value in environ.items() if value and re.fullmatch(r"EXPUNGE_\w+", key)}

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.enter_context(_interruptible())
            undo.enter_context(_held(self.folder))
            (self.folder / "env").unlink(missing_ok=True)
            self._start(undo)
            undo.callback((self.folder / "env").unlink, missing_ok=True)
            lines = (f"{key}={shlex.quote(value)}\n" for key, value in sorted(self.env.items()))
            write_private(self.folder / "env", "".join(lines))
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def wait(self) -> None:
        """Blocks until a signal, or raises LocalError with the end of its log if a server dies."""
        with suppress(KeyboardInterrupt):
            while True:
                for server in self.servers.values():
                    if not server.running():
                        raise server.failure("stopped")
                time.sleep(WATCH_SECONDS)

    def how_to_use(self) -> str:
        lines = ["Ready. Ctrl-C stops it. For the other commands, in another terminal:"]
        lines.append(f"  set -a; . {shlex.quote(str(self.folder / 'env'))}; set +a")
        if not self.stores_only:
            lines.append(f"Dashboard: {self.env['EXPUNGE_URL']}/dashboard")
            lines.append("  Sign in with what `expunge token --read` prints, or `expunge token --service` to erase.")
        return "\n".join(lines)

    def _start(self, undo: ExitStack) -> None:
        ports = self._ports()
        self.env, self.servers = self._settings(ports["api"]), {}
        self._run(undo, *self._stores(ports))
        schema.create_collection(self.env)
        schema.create_indexes(self.env)
        if not self.stores_only:
            api = servers.api_server(self.folder / "api", ports["api"], self.env)
            self._run(undo, api, servers.worker_server(self.folder / "worker", api.url, self.env))

    def _run(self, undo: ExitStack, *group: Server) -> None:
        self.servers |= {server.name: server for server in group}
        undo.callback(stop_all, *group)
        start_all(*group)

    def _ports(self) -> dict[str, int]:
        path = self.folder / "ports.json"
        last = _read(path)
        if wanted := re.fullmatch(r"http://(?:127\.0\.0\.1|localhost):(\d+)/?", self._given.get("EXPUNGE_URL", "")):
            last["api"] = int(wanted[1])
        ports = {name: free_port(last.get(name)) for name in ("redis", "neo4j", "qdrant", "api")}
        write_private(path, json.dumps(ports))
        return ports

    def _settings(self, api_port: int) -> dict[str, str]:
        """Every setting but the addresses of the stores that the stack starts."""
        made, given = self._secrets(), self._given
        if "EXPUNGE_NEO4J_URI" in given:
            del made["EXPUNGE_NEO4J_PASSWORD"]
        if "EXPUNGE_QDRANT_URL" in given:
            del made["EXPUNGE_QDRANT_API_KEY"]
        if "EXPUNGE_SIGNING_KEY" in given:
            made["EXPUNGE_PUBLIC_KEYS"] += "," + _public_key(given["EXPUNGE_SIGNING_KEY"])
        layout = given.get("EXPUNGE_LAYOUT") or write_private(self.folder / "layout.toml", schema.LAYOUT)
        return {
            **made,
            "EXPUNGE_NEO4J_USER": servers.NEO4J_USER,
            "EXPUNGE_NEO4J_DATABASE": "neo4j",
            "EXPUNGE_URL": f"http://{HOST}:{api_port}",
            "EXPUNGE_TOKEN": (made | given)["EXPUNGE_SERVICE_SECRET"],
            **given,
            "EXPUNGE_LAYOUT": str(Path(layout).absolute()),
        }

    def _secrets(self) -> dict[str, str]:
        path = self.folder / "secrets.json"
        names = ("JWT_SECRET", "SERVICE_SECRET", "NEO4J_PASSWORD", "QDRANT_API_KEY")
        kept = keys.generate() | {f"EXPUNGE_{name}": secrets.token_hex(32) for name in names} | _read(path)
        write_private(path, json.dumps(kept))
        return kept

    def _stores(self, ports: dict[str, int]) -> list[Server]:
        """The stores that no setting names, whose addresses then join the settings."""
        folder, env, stores = self.folder, self.env, {}
        if "EXPUNGE_REDIS_URL" not in env:
            stores["EXPUNGE_REDIS_URL"] = servers.redis_server(folder / "redis", ports["redis"])
        if "EXPUNGE_NEO4J_URI" not in env:
            password, version = env["EXPUNGE_NEO4J_PASSWORD"], env.get("EXPUNGE_LOCAL_NEO4J", downloads.NEO4J)
            stores["EXPUNGE_NEO4J_URI"] = servers.neo4j_server(folder / "neo4j", ports["neo4j"], password, version)
        if "EXPUNGE_QDRANT_URL" not in env:
            key = env["EXPUNGE_QDRANT_API_KEY"]
            stores["EXPUNGE_QDRANT_URL"] = servers.qdrant_server(folder / "qdrant", ports["qdrant"], key)
        env.update({setting: server.url for setting, server in stores.items()})
        return list(stores.values())


def _public_key(signing_key: str) -> str:
    try:
        return keys.public_key(signing_key)
    except ValueError as error:
        raise LocalError("EXPUNGE_SIGNING_KEY is not a signing key. `expunge keys` makes one.") from error


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text())) if path.exists() else {}


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    if folder.stat().st_mode & stat.S_ISVTX:  # such as /tmp, which must not be closed to everyone else
        raise LocalError(f"{folder} is shared with other users. Name a folder inside it.")
    folder.chmod(0o700)
    (folder / "lock").touch(mode=0o600)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LocalError(f"Another stack is running in {folder}. Stop it, or name another folder.") from None
        yield


@contextmanager
def _interruptible() -> Iterator[None]:
    """Turns a request to end into an exception, so that the servers stop in order instead of being killed."""
    numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup
        numbers.remove(signal.SIGHUP)
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                restore.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
