"""Whether the layout's keys are those of the rows. A misspelt one would find no row, and so pass for success."""

import time
from collections import defaultdict
from collections.abc import Sequence

from expunge.layout import Collection
from expunge_worker.faults import Misfit
from expunge_worker.graph import Graph
from expunge_worker.interests import Case
from expunge_worker.overlay import SAMPLE, Overlay
from expunge_worker.rows import ids_in, row_from, spellings
from expunge_worker.work import Work

ID_KEYS_FRESH_FOR = 5
# Looking for a summary key can cost a scan, and a job that has a summary to rewrite looks again anyway.
SUMMARY_KEY_FRESH_FOR = 60
WITNESSES = 1000


def _no_such_key(table: Collection, key: str, form: str = "") -> Misfit:
    return Misfit("qdrant", f"No point in {table.collection!r} has the key {key!r}{form}, which the layout names.")


class KeyChecks:
    def __init__(self, overlay: Overlay, graph: Graph) -> None:
        self._overlay, self._graph = overlay, graph
        self._fresh_until: defaultdict[tuple[str, str], float] = defaultdict(float)
        # Of the ids that were seen, by collection and key.
        self.types: defaultdict[str, defaultdict[str, set[type]]] = defaultdict(lambda: defaultdict(set))

    def check_ids(self, table: Collection, works: Sequence[Work] = (), timeout: float | None = None) -> None:
        """Jobs that have found rows have shown that the keys fit, and may have erased the last rows that had them.

        `timeout` is only for learning whether Qdrant is up: proving that no point has a key can take longer.
        """
        if time.monotonic() < self._fresh_until[table.collection, "ids"]:
            return
        if not (points := self._overlay.sample(table, SAMPLE, timeout=timeout)):
            return
        for key in filter(None, (table.group_key, table.item_key)):
            values = self._overlay.values(table, key, points)
            if not (types := {type(member) for value in values for member in ids_in(value)}):
                if works and all(work.progress.noted or work.progress.counts.get("overlay_rows") for work in works):
                    return
                raise _no_such_key(table, key, " as text or an integer" if values else "")
            self.types[table.collection][key] |= types
        self._fresh_until[table.collection, "ids"] = time.monotonic() + ID_KEYS_FRESH_FOR

    def check_summary_key(self, table: Collection) -> None:
        """A collection may lack the key for a while, so it is wrong only if a row's node has a summary to copy."""
        fresh = time.monotonic() < self._fresh_until[table.collection, "summary"]
        if not table.summary_key or self._graph.layout.summaries == "keep" or fresh:
            return
        if not self._overlay.values(table, table.summary_key, self._overlay.sample(table, SAMPLE, timeout=1)):
            rows = [row_from(table, point) for point in self._overlay.sample(table, WITNESSES)]
            items = {(group, row.item) for row in rows for group in row.groups if row.item}
            forms = {(group, str(form)) for group, item in items for form in spellings(table, item)}
            if any(text and (group, item) in forms for group, item, text, _ in self._graph.summaries(forms)):
                raise _no_such_key(table, table.summary_key)
        self._fresh_until[table.collection, "summary"] = time.monotonic() + SUMMARY_KEY_FRESH_FOR

    def require_summary_key(self, table: Collection, cases: Sequence[Case], works: Sequence[Work]) -> None:
        """The same for the rows at hand, which that sample may have missed."""
        if (
            table.summary_key
            and any(work.progress.counts.get("summaries") for work in works)
            and all(case.row.summary is None for case in cases)
            and any(case.touched for case in cases)
            and not self._overlay.values(table, table.summary_key)
        ):
            raise _no_such_key(table, table.summary_key)
