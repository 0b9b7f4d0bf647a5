"""Clocks, load and tables."""

import asyncio
import itertools
import statistics
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import psutil

ROUTES = {"delete_edge": "DELETE /memories/chat/edges/{}", "delete_node": "DELETE /memories/chat/nodes/{}"}


def seconds(action, *arguments, **options):
    started = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - started


def median_ms(action, times=20):
    return statistics.median(seconds(action) for _ in range(times)) * 1000


def p95(values):
    return statistics.quantiles(values, n=20)[-1]


def spread(rates):
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n\n" + "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), flush=True)


def run_batch(service, kind, targets):
    batch = service.client.wait_batch(service.client.submit_batch(target.row(kind) for target in targets), 900)
    assert batch.states["succeeded"] == len(targets), batch
    return batch


def memory_request(service, kind, target):
    """A memory route's request, with a token of the user's own, as bytes."""
    line = ROUTES.get(kind, "POST /memories/chat/clear").format(target.item)
    return f"{line} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.token(target.user)}\r\n\r\n".encode()


async def exchange(connection, request):
    """A bare HTTP client, so that the load takes little of the cores that it shares with the service."""
    reader, writer = connection
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r\n")[0]))
    assert head.startswith(b"HTTP/1.1 200"), head + body
    return body


def send_all(service, requests, callers=1, pause=0, until=lambda: False):
    """Each request's time, in milliseconds."""
    url, todo, times = httpx.URL(service.url), iter(requests), []

    async def caller():
        connection = await asyncio.open_connection(url.host, url.port)
        for request in itertools.takewhile(lambda _: not until(), todo):
            started = time.perf_counter()
            await exchange(connection, request)
            times.append((time.perf_counter() - started) * 1000)
            await asyncio.sleep(pause)
        connection[1].close()

    async def run():
        await asyncio.gather(*(caller() for _ in range(callers)))

    asyncio.run(run())
    return times


def resident_mb(server):
    """Of the server's largest process."""
    parent = psutil.Process(server.pid)
    return max(process.memory_info().rss for process in (parent, *parent.children(recursive=True))) / 1e6


@contextmanager
def sampling(read, every=0.2):
    """Yields a list that fills with `read()` in the background."""
    samples, stop = [], threading.Event()

    def sample():
        while not stop.wait(every):
            with suppress(psutil.Error):
                samples.append(read())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()
