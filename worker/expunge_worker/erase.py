"""The one pipeline that every kind of job goes through."""

from collections.abc import Sequence

from expunge.layout import Layout
from expunge.settings import WorkerSettings
from expunge_worker.faults import TooBig
from expunge_worker.graph import Graph
from expunge_worker.graph_step import GraphStep
from expunge_worker.lease import Lease
from expunge_worker.markers import Markers
from expunge_worker.overlay import Overlay
from expunge_worker.overlay_step import OverlayStep
from expunge_worker.work import Progress, Work


class Eraser:
    def __init__(self, settings: WorkerSettings, layout: Layout, lease: Lease) -> None:
        self._graph, self._overlay = Graph(settings, layout), Overlay(settings)
        self._markers = Markers(self._graph, settings.redis_prefix)
        self._graph_step = GraphStep(self._graph, self._markers, lease, settings)
        self._overlay_step = OverlayStep(self._overlay, self._graph, lease)

    def resume(self, works: Sequence[Work]) -> None:
        self._graph.prepare()
        self._markers.resume(works)

    def count_noted(self, work: Work) -> None:
        """Counts the rows that an earlier attempt deleted, and changes nothing."""
        self._overlay_step.count_noted([work])

    def step(self, works: Sequence[Work]) -> None:
        """One graph transaction for the jobs, and then its rows. That is all of a job within the atomic limit."""
        if len(works) > 1 and any(work.progress.slice for work in works):
            raise TooBig
        self._overlay_step.check(works)
        if real := [work for work in works if not work.job.dry_run]:
            self._graph_step.run(real)
            self._overlay_step.run(real)
        if previews := [work for work in works if work.job.dry_run]:
            for work in previews:
                work.progress = Progress(slice=work.progress.slice, faults=work.progress.faults)
            for _ in self._graph_step.preview(previews):
                self._overlay_step.preview(previews)
