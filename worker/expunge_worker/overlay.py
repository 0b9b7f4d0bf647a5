"""The one door to Qdrant.

It speaks REST itself: qdrant-client spends longer on building and parsing its models than Qdrant on the request.
"""

import re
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
SAMPLE = 16
Filter = Mapping[str, Any]


class Disallowed(Fault):
    """The collection's strict mode refused the request. `limit` is the longest page, if that was the cause."""

    def __init__(self, name: str | None, reply: bytes) -> None:
        cause = "a filter on a key with no index" if b"Index required" in reply else "a request past its limits"
        message = f"Strict mode in {name!r} refuses {cause}. `expunge doctor` names the remedy."
        super().__init__("LAYOUT_MISMATCH", message, "qdrant")
        found = re.search(rb"Limit exceeded \d+ > (\d+) for \W+limit", reply)
        self.limit = int(found[1]) if found else None


class Overlay:
    def __init__(self, settings: WorkerSettings) -> None:
        url = urllib3.util.parse_url(settings.qdrant_url)
        headers = {"Content-Type": "application/json"}
        if settings.qdrant_api_key:
            headers["api-key"] = settings.qdrant_api_key
        self._pool = urllib3.connection_from_url(settings.qdrant_url, headers=headers, retries=False)
        self._root = (url.path or "").rstrip("/") + "/collections"
        self._timeout = settings.store_timeout
        self._longest_page: dict[str, int] = {}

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
        if reply.status in (400, 403) and re.search(rb"Index required|\. Help: ", reply.data):
            raise Disallowed(name, reply.data)
        if reply.status in (401, 403):
            raise Outage("qdrant", f"Qdrant refuses the worker ({reply.status}). Check EXPUNGE_QDRANT_API_KEY.")
        # Any error in a read is an outage; one in a write is a fault only if reads still work.
        if reply.status in (400, 413, 422) or (reply.status == 500 and path.startswith("/points/batch")):
            message = f"Qdrant answered {reply.status} to {path.partition('?')[0]} in {name!r}. Its log has the cause."
            raise Fault("STORE_ERROR", message, "qdrant")
        raise Outage("qdrant", f"Qdrant is not taking requests ({reply.status}).")

    def _page(self, name: str, body: Mapping[str, Any], limit: int, timeout: float | None = None) -> Any:
        limit = min(limit, self._longest_page.get(name, limit))
        try:
            return self.call(name, "/points/scroll", {**body, "limit": limit}, timeout)
        except Disallowed as refusal:
            if not refusal.limit or refusal.limit >= limit:
                raise
            self._longest_page[name] = refusal.limit
            return self._page(name, body, limit, timeout)

    def _pages(self, table: Collection, keys: Sequence[str], where: Filter | None) -> Iterator[list[Any]]:
        body = {"filter": where, "with_payload": keys, "offset": None}
        while True:
            page = self._page(table.collection, body, PAGE)
            yield page["points"]
            body["offset"] = page["next_page_offset"]
            if body["offset"] is None:
                return

    def _scroll(self, table: Collection, keys: Sequence[str], where: Filter | None) -> Iterator[list[Row]]:
        return ([row_from(table, point) for point in points] for points in self._pages(table, keys, where))

    def sample(self, table: Collection, limit: int, where: Filter | None = None, timeout: float | None = None) -> Any:
        return self._page(table.collection, {"with_payload": table.keys, "filter": where}, limit, timeout)["points"]

    def sample_payloads(self, name: str, limit: int) -> list[Any]:
        return [point["payload"] for point in self._page(name, {"with_payload": True}, limit)["points"]]

    def values(self, table: Collection, key: str, points: Sequence[Any] = ()) -> list[Any]:
        """Some of the values that the key holds: those in `points`, or else the first in the whole collection."""

        def held(points: Sequence[Any]) -> list[Any]:
            return [value for point in points if (value := dig(point["payload"], key)) not in (None, [])]

        try:
            return held(points) or held(self.sample(table, SAMPLE, {"must_not": [{"is_empty": {"key": key}}]}))
        except Disallowed:
            return next(filter(None, map(held, self._pages(table, [key], None))), [])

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
                # Only its counts are approximate, and exact ones take fifteen times as long.
                body = {"key": table.group_key, "limit": limit, "exact": False}
                hits = self.call(table.collection, "/facet", body)["hits"]
                if len(hits) < limit:
                    return [str(hit["value"]) for hit in hits if hit["count"]]  # it can list emptied groups
                limit *= 4
        except Fault:  # the key has no index, or strict mode allows no such facet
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
