"""One child process that is ready when started and never outlives its parent."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from expunge_ops.local import LocalError

HOST = "127.0.0.1"
# Below the range that kernels use for outgoing connections, so that none takes the port of a restarting server.
PORTS = range(20_000, 32_000)
START_SECONDS = 180  # Neo4j's recovery on a busy machine is the slowest start
POLL_SECONDS = 0.05
# Joins the server's process group and reads a pipe that closes when the parent ends, in whatever way. Unlike Linux's
# parent-death signal, this reaches the server's own children, and does not fire when the starting thread ends.
GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")

_given_out: set[int] = set()


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port(preferred: int | None = None) -> int:
    """`preferred` if nothing listens there, or else a free port that this process has not been given before."""
    port = preferred
    while port is None or not is_free(port):
        port = random.SystemRandom().choice(PORTS)
        port = None if port in _given_out else port
    _given_out.add(port)
    return port


@dataclass(eq=False)
class Server:
    """A command in a process group of its own, whose id is `pid`, logging to `folder/name.log`.

    It gets this process's environment without its EXPUNGE_ settings, and then `env`. It is ready once `ready` returns
    true; an exception from `ready` means "not yet", unless it is a LocalError.
    """

    name: str
    folder: Path
    command: Sequence[str | Path]
    ready: Callable[[], object]
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    port: int | None = None
    url: str = field(default="", repr=False)
    grace: float = 30  # seconds between SIGTERM and SIGKILL: enough for a checkpoint, or for a task to end
    _process: subprocess.Popen[bytes] | None = field(default=None, init=False, repr=False)
    _guard: subprocess.Popen[bytes] | None = field(default=None, init=False, repr=False)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}.log"

    @property
    def pid(self) -> int:
        if self._process is None:
            raise LocalError(f"{self.name} has not been started.")
        return self._process.pid

    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> Self:
        """Returns when the server is ready. One that is still running is replaced."""
        start_all(self)
        return self

    def stop(self) -> None:
        stop_all(self)

    def kill(self) -> None:
        """Ends the whole process group at once, as a crash would."""
        if self._process is None or self._guard is None:
            return
        # A guard that has not been reaped holds the group's id, so this cannot reach a stranger.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        self._guard.communicate()
        self._guard = None

    def failure(self, what: str) -> LocalError:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 4000))
            return LocalError(f"{self.name} {what}. The end of {self.log}:\n{log.read().decode(errors='replace')}")

    def _launch(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.log.touch(mode=0o600)
        inherited = {key: value for key, value in os.environ.items() if not key.upper().startswith("EXPUNGE_")}
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self.command,
                env={**inherited, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
                umask=0o077,
            )
            self._guard = subprocess.Popen(GUARD, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=self.pid)

    def _await_ready(self) -> None:
        deadline, cause = time.monotonic() + START_SECONDS, None
        while self.running():
            try:
                if self.ready():
                    return
            except LocalError:
                raise
            except Exception as error:
                cause = error
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {START_SECONDS} s") from cause
            time.sleep(POLL_SECONDS)
        raise self.failure("stopped before it was ready")

    def _terminate(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)  # a paused process would sit out the grace period

    def _await_exit(self) -> None:
        if self._process is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(self.grace)


def start_all(*servers: Server) -> None:
    """Starts the servers side by side. If one fails, none is left running."""
    stop_all(*servers)
    try:
        for server in servers:
            server._launch()
        for server in servers:
            server._await_ready()
    except BaseException:
        for server in servers:
            server.kill()
        raise


def stop_all(*servers: Server) -> None:
    """Asks each server to end, and kills what is left of its group after its grace period."""
    try:
        for server in servers:
            server._terminate()
        for server in servers:
            server._await_exit()
    finally:
        for server in servers:
            server.kill()
