"""The command, the Python client, the dashboard and pollers."""

import asyncio
import csv
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from statistics import median

import httpx
import orjson

from expunge.audit import Head, Signer
from tests.bench.data import Target
from tests.bench.measure import (
    exchange,
    median_ms,
    resident_mb,
    run_batch,
    sampling,
    seconds,
    table,
)
from tests.support.browser import Tab, chromium
from tests.support.command import environment
from tests.support.service import eventually


def command(service, *arguments, out=subprocess.DEVNULL, codes=(0,)):
    """Seconds and peak megabytes of one run of the `expunge` command."""
    started = time.perf_counter()
    line = [sys.executable, "-m", "expunge_ops", *map(str, arguments)]
    process = subprocess.Popen(line, env=environment(service.env), stdout=out, stderr=subprocess.DEVNULL)
    with sampling(lambda: resident_mb(process), 0.05) as memory:
        assert process.wait() in codes, arguments
    return f"{time.perf_counter() - started:.2f} s, {max(memory, default=0):.0f} MB"


def write_csv(path, kind, targets):
    rows = [target.row(kind) | {"reference": f"DSR-{n}"} for n, target in enumerate(targets)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def interfaces(bench):
    data, since = bench.data, datetime.now(UTC).isoformat()
    with bench.service() as service:
        for server in (service.api, service.workers[0]):
            server.stop()
        rows = [
            [f"starting the {s.name.rstrip('0')}", f"{seconds(s.start):.2f} s"]
            for s in (service.api, service.workers[0])
        ]
        batch = run_batch(service, "delete_edge", data.take("delete_edge", 2000))
        rows.append(["`expunge --help`", command(service, "--help")])
        rows.append(["`expunge status`", command(service, "status", batch.batch_id)])
        rows.append(
            [
                "`expunge replay` of 2,000 edge deletes, with nothing restored",
                command(service, "replay", "--since", since),
            ]
        )
        for count in (1, 3000):
            file = write_csv(service.folder / "rows.csv", "delete_edge", data.take("delete_edge", count))
            took = command(service, "submit", file, "--report", service.folder / "report.csv")
            rows.append([f"`expunge submit` of {count:,} row{'s' * (count > 1)}, with the report", took])
        rows.append(["`expunge doctor`", command(service, "doctor", codes=(0, 1))])
        targets = iter(data.take("delete_edge", 100))
        took = median_ms(lambda: service.client.wait(service.client.submit(**next(targets).row("delete_edge"))), 100)
        rows.append(["the Python client: submit an edge delete and wait", f"{took:.0f} ms"])
        user = data.new_user()
        facts = [Target(user, fact[0]) for group in data.add([user] * 100) for fact in group["facts"]]
        took = seconds(run_batch, service, "delete_edge", facts)
        rows.append([f"one owner with {len(facts):,} edge deletes", f"{took:.1f} s"])
    table("The other interfaces", ["", ""], rows)


def pollers(bench):
    with bench.service(workers=0) as service:
        job, url = service.submit("erase_user", user_id="polled"), httpx.URL(service.url)
        token = service.env["EXPUNGE_TOKEN"]
        request = f"GET /jobs/{job['job_id']}?wait=120 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n\r\n"
        before = len(service.redis.client_list())

        async def poll():
            connections = [await asyncio.open_connection(url.host, url.port) for _ in range(1000)]
            answers = asyncio.gather(*(exchange(connection, request.encode()) for connection in connections))
            await asyncio.to_thread(eventually, lambda: "waiting_requests 1000" in service.http.get("/metrics").text)
            held = [f"{resident_mb(service.api):.0f} MB", len(service.redis.client_list()) - before]
            started = time.perf_counter()
            service.client.cancel(job["job_id"])
            assert all(b'"cancelled"' in answer for answer in await answers)
            return [*held, f"{(time.perf_counter() - started) * 1000:.0f} ms"]

        table(
            "1,000 waiting pollers",
            ["API's memory", "Redis connections added", "all answered in"],
            [asyncio.run(poll())],
        )


def long_stream(bench):
    """Export and verify. The entries are copies of a real one, signed and chained here, which takes less time."""
    rows = []
    with bench.service() as service:
        service.run("erase_user", user_id=bench.data.new_user(), reference="DSR-1")
        service.workers[0].stop()
        [entry], signer = service.entries(), Signer(service.env["EXPUNGE_SIGNING_KEY"])
        head, folder = Head(1, entry["hash"]), service.folder
        (folder / "jwks.json").write_bytes(orjson.dumps(service.client.public_keys()))
        for size in (100_000, 1_000_000):
            while head.seq < size:
                with service.redis.pipeline(transaction=False) as append:
                    for _ in range(min(5000, size - head.seq)):
                        head = head.extend(entry["receipt"])
                        fields = {"v": 1, "receipt": entry["receipt"], "hash": head.hash}
                        append.xadd(f"{service.prefix}:audit", fields, f"{head.seq}-0")
                    append.set(f"{service.prefix}:audit:head", signer.head(head)).execute()
            with (folder / "audit.jsonl").open("wb") as out:
                exported = command(service, "audit", "export", out=out)
            rows.append(
                [
                    f"{size:,}",
                    exported,
                    command(service, "audit", "verify", folder / "audit.jsonl", "--jwks", folder / "jwks.json"),
                ]
            )
        os.truncate(folder / "audit.jsonl", 0)
    table("The audit stream", ["entries", "export", "verify"], rows)


def dashboard(bench):
    """From the request for a view until it shows its data, with 10,000 jobs in the ledger."""
    with bench.service() as service, chromium() as browser:
        batch = run_batch(service, "erase_user", [Target(bench.data.new_user()) for _ in range(10_000)])
        tab = Tab(browser.new_page(), service)

        def load():
            tab.open()
            tab.card("Workers").wait_for()

        def show(path, selector):
            tab.go(path)
            tab.page.wait_for_function("selector => document.querySelector(selector)", arg=selector)

        rows = [["first load, and signing in", f"{seconds(load) * 1000:.0f}"]]
        views = {
            "jobs": ("jobs", "tbody tr:nth-child(20)"),
            "audit": ("audit", "tbody tr:nth-child(20)"),
            "a batch": (f"batches/{batch.batch_id}", ".heading .badge"),
        }
        for name, view in views.items():
            times = []
            for _ in range(5):
                show("", ".verdict")
                times.append(seconds(show, *view) * 1000)
            rows.append([name, f"{median(times):.0f}"])
    table("The dashboard with 10,000 jobs", ["view", "ms"], rows)
