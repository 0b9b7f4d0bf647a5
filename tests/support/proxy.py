"""A TCP proxy on loopback that breaks a connection at a chosen moment.

    with Proxy(url) as proxy:
        rule = proxy.on(b"points/delete", "drop_reply")
        ...  # use proxy.url
        rule.wait()

It knows no protocol: a rule fires on a request that contains the given bytes, and "the reply" is
whatever the server sends next on that connection.
"""

import contextlib
import socket
import threading
from urllib.parse import urlsplit

ACTIONS = (
    "watch",  # change nothing; only count
    "hold_request",  # the server gets the request after `release()`
    "hold_reply",  # the server acts at once; the client hears of it after `release()`
    "drop_request",  # close the connection; the server never gets the request
    "drop_reply",  # the server acts, then the connection closes in place of the reply
    "answer",  # the client gets `answer`, and the server nothing; then the connection closes
    "stand_in",  # the same, but the connection stays open
)
DEFAULT_PORTS = {"http": 80, "redis": 6379, "bolt": 7687, "neo4j": 7687}


class Rule:
    def __init__(self, marks, action, answer, times, skip, after):
        assert action in ACTIONS, action
        self.marks = [marks] if isinstance(marks, bytes) else list(marks)
        self.action, self.answer, self.after = action, answer, after
        self.times, self.skip = times, skip
        self.requests = []
        self.discarded = False
        self.fired = threading.Event()
        self.released = threading.Event()

    @property
    def hits(self):
        return len(self.requests)

    def wait(self, timeout=30):
        """Wait until the rule has fired: for a reply, until the server has sent it."""
        assert self.fired.wait(timeout), f"no request had {self.marks}"

    def release(self):
        """Pass on what is held, and fire no more."""
        self.times = 0
        self.released.set()

    def discard(self):
        """Close the connections of what is held, and fire no more."""
        self.discarded = True
        self.release()

    def takes(self, link, request, old):
        """Whether to fire on `request`, whose first `old` bytes were already looked at."""
        if self.after is not None and self.after in request:
            link.armed.add(self)
        if self.after is not None and self not in link.armed:
            return False
        if self.times == 0 or not all(mark in request for mark in self.marks):
            return False
        if old and all(mark in request[:old] for mark in self.marks):
            return False
        link.armed.discard(self)
        if self.skip:
            self.skip -= 1
            return False
        if self.times is not None:
            self.times -= 1
        self.requests.append(bytes(request))
        return True


class Link:
    """One client's connection, with a thread for each direction."""

    def __init__(self, proxy, client, server):
        self.proxy, self.client, self.server = proxy, client, server
        self.request = bytearray()  # What the client has sent since the last reply.
        self.armed = set()
        self.awaiting = None

    def start(self):
        for source, forward in ((self.client, self._request), (self.server, self._reply)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=(source, forward), daemon=True).start()

    def close(self):
        self.proxy.links.discard(self)
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _pump(self, source, forward):
        with source, contextlib.suppress(OSError):
            try:
                while data := source.recv(1 << 16):
                    self.proxy.flowing.wait()
                    forward(data)
            finally:
                self.close()

    def _request(self, data):
        with self.proxy.lock:
            old = len(self.request)
            self.request += data
            rule = next((r for r in self.proxy.rules if r.takes(self, self.request, old)), None)
        if rule and rule.action.endswith("_reply"):
            self.awaiting = rule
        elif rule and rule.action == "stand_in":
            rule.fired.set()
            return self._reply(rule.answer)
        elif rule:
            self._obey(rule)
        return self.server.sendall(data)

    def _reply(self, data):
        with self.proxy.lock:
            self.request = bytearray()
            rule, self.awaiting = self.awaiting, None
        if rule:
            self._obey(rule)
        self.client.sendall(data)

    def _obey(self, rule):
        rule.fired.set()
        if rule.action == "answer":
            self.client.sendall(rule.answer)
        if rule.action.startswith("hold"):
            rule.released.wait()
        if rule.discarded or not rule.action.startswith(("hold", "watch")):
            raise ConnectionAbortedError


class Proxy:
    def __init__(self, url):
        parts = urlsplit(url)
        self.target = (parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme])
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        login, at, _ = parts.netloc.rpartition("@")
        # A routing driver would ask the server for its address, and go round the proxy.
        self.url = parts._replace(
            scheme="bolt" if parts.scheme == "neo4j" else parts.scheme,
            netloc=f"{login}{at}127.0.0.1:{self.listener.getsockname()[1]}",
        ).geturl()
        self.lock = threading.Lock()
        self.rules = []
        self.links = set()
        self.is_cut = False
        self.flowing = threading.Event()
        self.flowing.set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        self.flowing.set()
        for rule in self.rules:
            rule.discard()
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def on(self, marks, action, *, answer=b"", times=1, skip=0, after=None):
        """Do `action` to requests that contain `marks` (bytes, or a list that must all be there).

        The first `skip` pass; then it fires `times` times, or always if that is None. With `after`,
        only on a connection that has sent those bytes since the rule last matched there.
        """
        rule = Rule(marks, action, answer, times, skip, after)
        with self.lock:
            self.rules.append(rule)
        return rule

    def cut(self):
        """Look like a stopped server: close every connection, and each new one."""
        self.is_cut = True
        for link in self.links.copy():
            link.close()

    def freeze(self):
        """Look like a paused server: take connections, and pass nothing on."""
        self.flowing.clear()

    def restore(self):
        """Undo `cut` and `freeze`."""
        self.is_cut = False
        self.flowing.set()

    def reset(self):
        """Restore, pass on what is held, and forget every rule."""
        with self.lock:
            rules, self.rules = self.rules, []
        for rule in rules:
            rule.release()
        self.restore()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._join(self.listener.accept()[0])

    def _join(self, client):
        try:
            if self.is_cut:
                raise ConnectionRefusedError
            link = Link(self, client, socket.create_connection(self.target))
        except OSError:
            client.close()
            return
        self.links.add(link)
        link.start()
        if self.is_cut:
            link.close()


def http_answer(status, body=b"{}"):
    """A whole HTTP reply, for `answer`."""
    head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
    return f"{head}Content-Type: application/json\r\n\r\n".encode() + body
