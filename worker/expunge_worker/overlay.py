"""The one door to Qdrant.

It speaks REST itself: qdrant-client spends longer on building and parsing its models than Qdrant on the request.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import orjson
import urllib3

from expunge.layout import Collection
from expunge.settings import WorkerSettings
from expunge_worker.faults import Fault, Misfit, Outage
from expunge_worker.rows import PointId, Row, dig, row_from

PAGE = 10_000
# A summary is at most 8 kB, so this many stay well inside Qdrant's 32 MB for a request.
OPERATIONS = 2000
KEYS_FRESH_FOR = 5
Filter = Mapping[str, Any]


class Overlay:
    def __init__(self, settings: WorkerSettings) -> None:
        url = urllib3.util.parse_url(settings.qdrant_url)
        headers = {"Content-Type": "application/json"}
        if settings.qdrant_api_key:
            headers["api-key"] = settings.qdrant_api_key
        self._pool = urllib3.connection_from_url(settings.qdrant_url, headers=headers, retries=False)
        self._root = (url.path or "").rstrip("/") + "/collections"
        self._timeout = settings.store_timeout
        self._keys_seen: dict[tuple[str, str], float] = {}

    def call(self, name: str | None, path: str = "", body: Any = None, timeout: float | None = None) -> Any:
        """A POST if there is a body, and else a GET."""
        url = self._root + (f"/{quote(name, safe='')}" if name else "") + path
        method, data = ("GET", None) if body is None else ("POST", orjson.dumps(body))
        try:
            reply = self._pool.urlopen(method, url, data, timeout=timeout or self._timeout)
        except urllib3.exceptions.HTTPError as error:
            raise Outage("qdrant", f"Qdrant cannot be reached ({type(error).__name__}).") from None
        if reply.status == 200:
            return orjson.loads(reply.data)["result"]
        if reply.status == 404 and b"Collection" in reply.data:
            raise Misfit("qdrant", f"Qdrant has no collection {name!r}, which the layout names.")
        if reply.status in (401, 403):
            raise Outage("qdrant", f"Qdrant refuses the worker ({reply.status}). Check EXPUNGE_QDRANT_API_KEY.")
        # Any error in a read is an outage; one in a write is a fault only if reads still work.
        if reply.status in (400, 413, 422) or (reply.status == 500 and path.startswith("/points/batch")):
            message = f"Qdrant answered {reply.status} to {path.partition('?')[0]} in {name!r}. Its log has the cause."
            raise Fault("STORE_ERROR", message, "qdrant")
        raise Outage("qdrant", f"Qdrant is not taking requests ({reply.status}).")

    def sample(self, table: Collection, limit: int, where: Filter | None = None, timeout: float | None = None) -> Any:
        body = {"limit": limit, "with_payload": table.keys, "filter": where}
        return self.call(table.collection, "/points/scroll", body, timeout)["points"]

    def require_key(self, table: Collection, key: str, timeout: float | None = None) -> None:
        """A misspelt key would find no row, and so pass for success."""
        if time.monotonic() - self._keys_seen.get((table.collection, key), -KEYS_FRESH_FOR) < KEYS_FRESH_FOR:
            return
        points = self.sample(table, 16, timeout=timeout)
        if points and all(dig(point["payload"], key) is None for point in points):
            points = self.sample(table, 1, {"must_not": [{"is_empty": {"key": key}}]}, timeout)
            if not points:
                raise Misfit("qdrant", f"No point in {table.collection!r} has the key {key!r}, which the layout names.")
        if points:
            self._keys_seen[table.collection, key] = time.monotonic()

    def check(self, table: Collection, timeout: float | None = None) -> None:
        for key in filter(None, (table.group_key, table.item_key)):
            self.require_key(table, key, timeout)

    def _scroll(self, table: Collection, keys: Sequence[str], where: Filter | None) -> Iterator[list[Row]]:
        body = {"filter": where, "limit": PAGE, "with_payload": keys, "offset": None}
        while True:
            page = self.call(table.collection, "/points/scroll", body)
            yield [row_from(table, point) for point in page["points"]]
            body["offset"] = page["next_page_offset"]
            if body["offset"] is None:
                return

    def find(self, table: Collection, alternatives: Sequence[Filter]) -> Iterator[list[Row]]:
        """Pages of the rows that match any of the filters. With none there are none, where Qdrant would give all."""
        if alternatives:
            where = alternatives[0] if len(alternatives) == 1 else {"should": alternatives}
            yield from self._scroll(table, table.keys, where)

    def retrieve(self, table: Collection, points: Sequence[PointId]) -> list[Row]:
        found = self.call(table.collection, "/points", {"ids": points, "with_payload": table.keys}) if points else []
        return [row_from(table, point) for point in found]

    def groups(self, table: Collection) -> list[str]:
        """Every group id in the collection. A facet has no paging, so one that fills its limit is asked for again."""
        limit = 1_000_000
        try:
            while True:
                body = {"key": table.group_key, "limit": limit, "exact": True}
                hits = self.call(table.collection, "/facet", body)["hits"]
                if len(hits) < limit:
                    return [str(hit["value"]) for hit in hits]
                limit *= 4
        except Fault:  # the key has no index
            return list({g for rows in self._scroll(table, [table.group_key], None) for r in rows for g in r.groups})

    def update(self, table: Collection, doomed: Sequence[PointId], summaries: Mapping[PointId, str]) -> None:
        """Deletes by point id alone, so that no filter can ever reach further than the rows that were looked at."""
        operations: list[Any] = [{"delete": {"points": doomed}}] if doomed else []
        parent, _, leaf = (table.summary_key or "").rpartition(".")
        for point, text in summaries.items():
            # By a filter, a point that has gone meanwhile is no error.
            change = {"payload": {leaf: text}, "filter": {"must": [{"has_id": [point]}]}, "key": parent or None}
            operations.append({"set_payload": change})
        for start in range(0, len(operations), OPERATIONS):
            body = {"operations": operations[start : start + OPERATIONS]}
            results = self.call(table.collection, "/points/batch?wait=true&ordering=medium", body)
            if any(result["status"] != "completed" for result in results):
                raise Outage("qdrant", "Qdrant took an update but did not complete it in time.")
