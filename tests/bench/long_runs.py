"""A batch of 100,000 rows, a ledger of a million jobs, and the other interfaces."""

import asyncio
import csv
import itertools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from statistics import median

import httpx
import orjson

from expunge.audit import Head, Signer
from tests.bench.against_peers import idle_times
from tests.bench.at_scale import compare_costs, job_costs
from tests.bench.data import Target
from tests.bench.measure import (
    exchange,
    median_ms,
    memory_request,
    p95,
    resident_mb,
    run_batch,
    sampling,
    seconds,
    send_all,
    table,
)
from tests.support.command import environment
from tests.support.service import eventually

ROWS = 100_000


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


def long_batch(bench):
    rows = []
    with bench.service() as service, ThreadPoolExecutor(1) as pool:
        targets = bench.data.fresh("delete_edge", ROWS // 40)
        file = write_csv(service.folder / "rows.csv", "delete_edge", targets)
        idle = median(idle_times(bench, service, "delete_edge", 400)[200:])
        others = iter([memory_request(service, "delete_edge", t) for t in bench.data.take("delete_edge", 1500)])
        with sampling(lambda: (resident_mb(service.api), resident_mb(service.workers[0]))) as memory:
            started = time.perf_counter()
            taking = pool.submit(service.client.submit_batch, file)
            while_taking = send_all(service, others, pause=0.05, until=taking.done)
            taken, peak = time.perf_counter(), len(memory)
            running = pool.submit(service.client.wait_batch, taking.result(), 900)
            while_running = send_all(service, others, pause=0.05, until=running.done)
            batch, took = running.result(), time.perf_counter() - started
        assert batch.counts.facts == ROWS and bench.data.left("delete_edge", targets) == (0, 0)
        fifth = (len(memory) - peak) // 5
        early, late = memory[peak + fifth], memory[-1]
        rows += [
            ["all of it", f"{took:.0f} s, {ROWS / took:,.0f} jobs a second"],
            ["taking it", f"{taken - started:.1f} s, with the API at {max(api for api, _ in memory):.0f} MB at most"],
            ["one request meanwhile, 95th percentile", f"{p95(while_taking):.0f} ms"],
            ["one request while it runs, 95th percentile", f"{p95(while_running):.0f} ms"],
            ["**the same / the idle median**", f"**{p95(while_running) / idle:.1f}**"],
            ["API after a fifth of it, and at its end", f"{early[0]:.0f} MB, {late[0]:.0f} MB"],
            ["largest worker process, the same", f"{early[1]:.0f} MB, {late[1]:.0f} MB"],
            ["its report", f"{seconds(service.client.report, batch.batch_id):.1f} s"],
        ]
    table("A batch of 100,000 edge deletes", ["", ""], rows)


def ledger_size(bench):
    """Listing and job costs, on a ledger of cancelled jobs."""
    pages, costs = {}, {}
    with bench.service() as service:
        service.workers[0].stop()
        total = 0
        for size in (10_000, 100_000, 1_000_000):
            while total < size:
                count = min(ROWS, size - total)
                rows = ({"user_id": f"user{n}", "reference": f"DSR-{n}"} for n in range(total, total + count))
                batch = service.client.cancel_batch(service.client.submit_batch(rows, kind="erase_user").batch_id)
                total += batch.states["cancelled"]
            queries = [
                "/jobs",
                "/jobs?state=failed",
                f"/jobs?cursor={size // 2}&kind=erase_user",
                "/jobs?user_id=user7",
            ]
            queries += [
                "/jobs?reference=DSR-7",
                f"/jobs?batch_id={batch.batch_id}&state=cancelled",
                "/batches",
                "/stats",
            ]
            pages[size] = [
                median_ms(lambda path=path: service.http.get(path).raise_for_status(), 40) for path in queries
            ]
            if size > 10_000:
                service.workers[0].start()
                costs[size] = job_costs(bench, service)
                service.workers[0].stop()
    names = [
        "newest 100",
        "by state, none found",
        "from the middle",
        "by user",
        "by reference",
        "by batch and state",
        "batches",
        "stats",
    ]
    rows = [[name, *(f"{pages[size][at]:.1f}" for size in pages)] for at, name in enumerate(names)]
    table("A page, in ms", ["jobs in the ledger", *(f"{size:,}" for size in pages)], rows)
    compare_costs("A ledger ten times as large", [f"{size:,} jobs" for size in costs], *costs.values())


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
            rows.append([f"`expunge submit` of {count:,} edge deletes, with the report", took])
        rows.append(["`expunge doctor`", command(service, "doctor", codes=(0, 1))])
        targets = iter(data.take("delete_edge", 100))
        took = median_ms(lambda: service.client.wait(service.client.submit(**next(targets).row("delete_edge"))), 100)
        rows.append(["the Python client: submit an edge delete and wait", f"{took:.0f} ms"])
        user = data.new_user()
        facts = [Target(user, fact[0]) for group in data.add([user] * 100) for fact in group["facts"]]
        took = seconds(run_batch, service, "delete_edge", facts)
        rows.append([f"one owner with {len(facts):,} edge deletes", f"{took:.1f} s"])
    table("The other interfaces", ["", ""], rows)


def delayed_replay(bench):
    """What the replay of each job adds, ten minutes later."""
    rows = []
    for kind, count in (("delete_edge", 3000), ("delete_node", 1200), ("clear", 300)):
        with bench.service() as service:
            jobs, replays = [], []
            for _ in range(bench.rounds + 1):
                targets = bench.data.take(kind, count)
                bench.settle()
                jobs.append(seconds(run_batch, service, kind, targets))
                bench.settle()
                replays.append(seconds(_replay_now, service))
        job, replay = median(jobs[1:]), median(replays[1:])
        rows.append([kind, f"{1000 * job / count:.2f}", f"{1000 * replay / count:.2f}", f"{replay / job:.0%}"])
    table("The delayed replay", ["", "job, ms", "its replay, ms", "adds"], rows)


def _replay_now(service):
    """Backdates the jobs' replays, and waits until the sweep has queued them and the workers have run them."""
    key = f"{service.prefix}:replays"
    service.redis.zadd(key, dict(zip(service.redis.zrange(key, 0, -1), itertools.repeat(0), strict=False)))
    busy = [key, *(f"{service.prefix}:{name}" for name in ("ready:bulk", "held"))]
    eventually(lambda: not service.redis.exists(*busy), 300)
