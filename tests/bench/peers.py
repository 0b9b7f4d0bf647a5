"""What people do without Expunge: Graphiti's own deletes, directly or from a task for each job. And the floor."""

import asyncio
import logging
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

os.environ["GRAPHITI_TELEMETRY_ENABLED"] = "false"

import orjson
import redis
from celery import Celery
from graphiti_core.driver.neo4j_driver import Neo4jDriver
from graphiti_core.edges import EntityEdge
from graphiti_core.nodes import EntityNode
from graphiti_core.utils.maintenance.graph_data_operations import clear_data
from qdrant_client import AsyncQdrantClient, models

from expunge_ops.local.servers import Server
from tests.bench.data import Target

logging.getLogger("neo4j.notifications").setLevel(logging.ERROR)


class Direct:
    """Graphiti's delete, and then one Qdrant delete by filter."""

    def __init__(self, env, collection):
        login = env["EXPUNGE_NEO4J_USER"], env["EXPUNGE_NEO4J_PASSWORD"], env["EXPUNGE_NEO4J_DATABASE"]
        self.graph, self.collection = Neo4jDriver(env["EXPUNGE_NEO4J_URI"], *login), collection
        headers = {"api-key": env.get("EXPUNGE_QDRANT_API_KEY", "")}
        # Without keep-alive, which the client turns off for localhost, each call would pay for a connection.
        self.qdrant = AsyncQdrantClient(
            env["EXPUNGE_QDRANT_URL"], headers=headers, check_compatibility=False, pool_size=64
        )
        self.loop = asyncio.new_event_loop()

    async def erase(self, kind, target, overlay=True):
        key, values = "uuid", [target.item]
        if kind == "delete_edge":
            await EntityEdge.delete_by_uuids(self.graph, values)
        elif kind == "delete_node":
            values = values + [edge.uuid for edge in await EntityEdge.get_by_node_uuid(self.graph, target.item)]
            await EntityNode.model_construct(uuid=target.item).delete(self.graph)
        else:
            key, values = "group_id", [target.group]
            await clear_data(self.graph, values)
        if overlay:
            await self.delete_rows(key, values)

    async def delete_rows(self, key, values):
        where = models.Filter(must=[models.FieldCondition(key=key, match=models.MatchAny(any=values))])
        await self.qdrant.delete(self.collection, where)

    def one(self, kind, target):
        self.loop.run_until_complete(self.erase(kind, target))

    def many(self, kind, targets, concurrency, overlay=True):
        todo = iter(targets)

        async def take_turns():
            for target in todo:
                await self.erase(kind, target, overlay)

        async def run():
            await asyncio.gather(*(take_turns() for _ in range(concurrency)))

        self.loop.run_until_complete(run())

    def close(self):
        self.loop.run_until_complete(self.graph.close())
        self.loop.run_until_complete(self.qdrant.close())


def task_app(env):
    app = Celery("peer", broker=env["EXPUNGE_REDIS_URL"], set_as_current=False)
    queue = f"{env['EXPUNGE_REDIS_PREFIX']}:peer"
    app.conf.update(task_default_queue=queue, task_ignore_result=True, task_acks_late=True)
    app.conf.update(worker_enable_remote_control=False, broker_transport_options={"ack_emulation": False})

    @cache
    def connections(pid):
        return Direct(env, env["PEER_COLLECTION"]), redis.Redis.from_url(env["EXPUNGE_REDIS_URL"])

    @app.task(name="erase", shared=False)
    def erase(kind, target):
        direct, ledger = connections(os.getpid())
        direct.one(kind, Target(*target))
        ledger.xadd(f"{queue}:done", {"kind": kind})

    return app


class TaskPerJob:
    """The same calls in a plain Celery task, plus a stream entry."""

    def __init__(self, service, collection):
        env = service.env | {"PEER_COLLECTION": collection}
        self.app, self.redis, self.stream = task_app(env), service.redis, f"{service.prefix}:peer:done"
        command = [sys.executable, "-m", "tests.bench.peers"]
        self.server = Server(
            "peer", service.folder / "peer", command, self._ready, env | {"PYTHONPATH": str(Path.cwd())}
        )

    def _ready(self):
        return "[queues]" in self.server.log.read_text()

    def many(self, kind, targets):
        goal, deadline = self.redis.xlen(self.stream) + len(targets), time.monotonic() + 300
        with self.app.producer_or_acquire() as producer:
            for target in targets:
                self.app.send_task("erase", (kind, target), producer=producer)
        while self.redis.xlen(self.stream) < goal:
            assert time.monotonic() < deadline, self.server.log.read_text()[-2000:]
            time.sleep(0.01)


def floor(data, kind, targets):
    """Bare deletes of 200 items or 25 groups, with one call to each store, from two threads."""
    query, size = {
        "delete_edge": ("MATCH ()-[r:RELATES_TO]->() WHERE r.uuid IN $ids DELETE r", 200),
        "delete_node": (
            "MATCH (n:Entity) WHERE n.uuid IN $ids WITH n, [(n)-[r:RELATES_TO]-() | r.uuid] AS facts "
            "DETACH DELETE n RETURN collect(facts) AS facts",
            200,
        ),
        "clear": ("MATCH (n:Entity|Episodic) WHERE n.group_id IN $ids DETACH DELETE n", 25),
    }[kind]

    def delete(part):
        key, ids = ("group_id", [t.group for t in part]) if kind == "clear" else ("uuid", [t.item for t in part])
        ids += [fact for found in data.stores.cypher(query, ids=ids) for facts in found["facts"] for fact in facts]
        body = {"filter": {"must": [{"key": key, "match": {"any": ids}}]}}
        data.qdrant.post("/points/delete?wait=true", content=orjson.dumps(body)).raise_for_status()

    targets = sorted(targets)  # so that the two threads seldom meet in one group
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(delete, (targets[at : at + size] for at in range(0, len(targets), size))))


if __name__ == "__main__":
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    task_app(os.environ).start(["worker", "--concurrency=4", "--loglevel=WARNING", *quiet])
