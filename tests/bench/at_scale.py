"""How a job's cost grows with the store, the ledger and the job itself."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from tests.bench.against_peers import idle_times, rate
from tests.bench.data import Target
from tests.bench.measure import memory_request, resident_mb, run_batch, sampling, seconds, send_all, table

STAR = """
MATCH (hub:Entity {uuid: $hub}) UNWIND $spokes AS spoke
CREATE (n:Entity {uuid: spoke[0], group_id: hub.group_id, name: 'spoke', summary: spoke[2], created_at: datetime()})
CREATE (hub)-[r:RELATES_TO {uuid: spoke[1], group_id: hub.group_id, fact: spoke[2], episodes: [],
  created_at: datetime()}]->(n)
WITH n, r WHERE $vector IS NOT NULL
CALL db.create.setNodeVectorProperty(n, 'name_embedding', $vector)
CALL db.create.setRelationshipVectorProperty(r, 'fact_embedding', $vector)
"""


def star(data, facts, embeddings=True):
    """A hub with that many facts, each to an entity of its own. Returns the hub, and the facts."""
    hub, made = Target(data.new_user(), data.new_id()), []
    create = "CREATE (:Entity {uuid: $id, group_id: $group, name: 'hub', summary: 'prose', created_at: datetime()})"
    data.stores.cypher(create, id=hub.item, group=hub.group)
    data.upsert([{"group_id": hub.group, "uuid": hub.item, "summary": "prose"}])
    for at in range(0, facts, 2000):
        spokes = [[data.new_id(), data.new_id(), data.sentence()] for _ in range(min(2000, facts - at))]
        data.stores.cypher(STAR, hub=hub.item, spokes=spokes, vector=data.vector if embeddings else None)
        rows = [({"uuid": node, "summary": text}, {"uuid": fact, "fact": text}) for node, fact, text in spokes]
        data.upsert([{"group_id": hub.group, **row} for pair in rows for row in pair])
        made += [Target(hub.user, fact) for _, fact, _ in spokes]
    return hub, made


def job_costs(bench, service):
    """Milliseconds for each job of a batch, on fresh data, after a round to warm up."""
    costs = []
    for kind, groups, jobs in (("delete_edge", 75, 1500), ("delete_node", 75, 500), ("clear", 100, 100)):
        rates = []
        for _ in range(bench.rounds + 1):
            targets = bench.data.fresh(kind, groups)
            bench.settle()
            rates.append(rate(bench, kind, targets[:jobs], partial(run_batch, service, kind)))
            run_batch(service, "clear", [Target(user) for user in {target.user for target in targets}])
        costs.append(1000 / median(rates[1:]))
    return costs


def compare_costs(title, names, small, large):
    rows = [[name, *(f"{cost:.2f}" for cost in costs)] for name, costs in zip(names, (small, large), strict=True)]
    rows.append(["**ratio**", *(f"**{b / a:.2f}**" for a, b in zip(small, large, strict=True))])
    table(f"{title}: ms for each job of a batch", ["", "delete_edge", "delete_node", "clear"], rows)


def store_size(bench):
    """Must come first, while the store is still small."""
    with bench.service() as service:
        bench.stock(bench.groups // 10)
        job_costs(bench, service)  # a JVM that is still cold would flatter the larger store
        small = job_costs(bench, service)
        bench.stock(bench.groups)
        names = [f"{groups:,} groups" for groups in (bench.groups // 10, bench.groups)]
        compare_costs("A store ten times as large", names, small, job_costs(bench, service))


def dense_node(bench):
    """One fact from a node with 50,000, and from one with 5."""
    many = star(bench.data, 50_000)[1]
    few = [star(bench.data, 5)[1][0] for _ in range(150)]
    pairs = [target for pair in zip(bench.data.random.sample(many, len(few)), few, strict=True) for target in pair]
    with bench.service() as service:
        bench.settle()
        requests = [memory_request(service, "delete_edge", target) for target in pairs]
        times = send_all(service, requests, pause=0.01)[100:]
        assert bench.data.left("delete_edge", pairs) == (0, 0)
        run_batch(service, "clear", [Target(many[0].user)])
    dense, sparse = median(times[::2]), median(times[1::2])
    rows = [["5 facts", f"{sparse:.1f}"], ["50,000 facts", f"{dense:.1f}"], ["**ratio**", f"**{dense / sparse:.2f}**"]]
    table("Deleting one fact", ["from a node with", "median ms"], rows)


def many_users(bench):
    """erase_user among 100,000 other users."""
    data, rows = bench.data, []
    with bench.service() as service:
        for added in (0, 100_000):
            for _ in range(added // 5000):
                data.bare(5000, entities=1)
            bench.settle()
            alone = [seconds(service.run, "erase_user", user_id=t.user) * 1000 for t in data.take("clear", 12)][5:]
            people = (known := data.take("clear", 500)) + [Target(data.new_user()) for _ in range(4500)]
            data.random.shuffle(people)
            took = seconds(run_batch, service, "erase_user", people)
            assert data.left("clear", known) == (0, 0)
            rows.append([f"{added:,} more", f"{median(alone):.0f}", f"{len(people) / took:,.0f}"])
    table(
        "erase_user among many users", ["other users", "one job, ms", "a batch, 9 of 10 with no data, a second"], rows
    )


def large_jobs(bench):
    """Jobs far past the atomic limit, at two sizes, while another user goes on deleting. Hubs have embeddings."""
    rows = []
    with bench.service() as service:
        idle_times(bench, service, "delete_edge", 100)
        for kind, facts in (("delete_node", 20_000), ("delete_node", 200_000), ("clear", 50_000), ("clear", 500_000)):
            hub = star(bench.data, facts, embeddings=kind == "delete_node")[0]
            target = Target(hub.user) if kind == "clear" else hub
            others = (memory_request(service, "delete_edge", t) for t in bench.data.take("delete_edge", 1000))
            for dry_run in (True, False):
                service.workers[0].stop()  # a process keeps the memory that an earlier job took
                service.workers[0].start()
                bench.settle()
                with sampling(partial(resident_mb, service.workers[0])) as memory, ThreadPoolExecutor(1) as pool:
                    submitted = service.client.submit(**target.row(kind), dry_run=dry_run)
                    running = pool.submit(service.client.wait, submitted, 1800)
                    waits = send_all(service, others, pause=0.5, until=running.done)
                    job = running.result()
                assert (job.state, job.counts.facts) == ("succeeded", facts), job
                size = f"{facts:,} facts" if target.item else f"{2 * facts + 1:,} items"
                took = (job.finished_at - job.accepted_at).total_seconds()
                figures = f"{took:.1f}", f"{max(memory):.0f}", f"{median(waits):.0f}, {max(waits):.0f}"
                rows.append([f"{kind}, {size}{', dry run' * dry_run}", *figures])
            assert bench.data.left(kind, [target]) == (0, 0)
    header = ["job", "seconds", "largest worker process, MB", "another user's delete: median and longest, ms"]
    table("Large jobs", header, rows)
