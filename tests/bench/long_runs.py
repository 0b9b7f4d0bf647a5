"""A batch of 100,000 rows, a ledger of a million jobs, and the replays that follow jobs."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from tests.bench.against_peers import idle_times
from tests.bench.at_scale import compare_costs, job_costs
from tests.bench.interfaces import write_csv
from tests.bench.measure import (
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
from tests.support.service import eventually

ROWS = 100_000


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
            ["one request after that, 95th percentile", f"{p95(while_running):.0f} ms"],
            ["one request before it, median", f"{idle:.0f} ms"],
            ["**95th percentile of all / that median**", f"**{p95(while_taking + while_running) / idle:.1f}**"],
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
