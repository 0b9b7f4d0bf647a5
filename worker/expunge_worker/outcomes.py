"""Turns what happened to a job into its next state, and its receipt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import structlog

from expunge import audit
from expunge.jobs import COUNTS, JobError, State, from_ms, now_ms, timestamp
from expunge.layout import Layout
from expunge.ledger import records
from expunge.ledger.claims import Outcome
from expunge.ledger.scripts import present
from expunge.settings import WorkerSettings
from expunge_worker.faults import Busy, Fault, Outage, Trouble
from expunge_worker.work import Trail, Work, merged

log = structlog.get_logger()

ALONE = 2  # the strain at which the ledger gives a job a task to itself
MAX_FAULTS = 3
# Jobs stay parked while a store's probe fails. After this many tries the store is up, and their group is the suspect.
SUSPECT_WAITS = 4
# The first two are in groups, where another job may be to blame.
MAX_CRASHES = 5
KEEPS = {
    "delete_edge": ["end_nodes", "episodes"],
    "delete_node": ["neighbours", "episodes"],
    "delete_episode": ["protected_nodes", "facts_that_other_episodes_state"],
    "clear": ["other_groups"],
    "erase_user": ["namespaces"],
}
NOT_FOUND = JobError(code="MEMORY_NOT_FOUND", message="There is no such item in this scope.")
PROTECTED = JobError(code="MEMORY_NODE_PROTECTED", message="This node has a protected label. Only a clear removes it.")
CRASHED = JobError(code="WORKER_CRASHED", message=f"The worker died {MAX_CRASHES} times on this job. See its log.")
AMBIGUOUS = JobError(
    code="AMBIGUOUS_SCOPE",
    message="A group that could be this owner's can also be read as another's, so it was left. "
    "`expunge doctor` lists such groups. Set user_pattern in the layout, or rename the group, and retry.",
)
UNDATED = JobError(
    code="UNDATED_ITEMS",
    message="Items with no time of creation were left, since they may be newer than the job. Submit a new job.",
)


def error_of(trouble: Trouble, since: str | None = None) -> JobError:
    since = (since or timestamp(from_ms(now_ms()))) if trouble.store else None
    return JobError(code=trouble.code, message=str(trouble), store=trouble.store, since=since)


class Outcomes:
    """The outcomes of one claim."""

    def __init__(self, settings: WorkerSettings, layout: Layout, signer: audit.Signer) -> None:
        self._settings, self._layout, self._signer = settings, layout, signer
        self.by_work: dict[Work, Outcome] = {}
        self.totals: Counter[str] = Counter()
        self._errors: dict[Work, str] = {}

    def stepped(self, work: Work) -> None:
        """The job has been through a graph transaction and its rows."""
        progress, job = work.progress, work.job
        trail = self._trail(work)
        work.progress = progress.after_step()
        if work.blocked:
            self._put_back(work, delay=200, paused=True)
        elif not progress.graph_done:
            self.set_aside(work)
        elif job.replay_of:
            self.end(work, "succeeded")
        elif progress.protected:
            self.end(work, "rejected", PROTECTED)
        elif progress.doubtful or progress.undated:
            work.progress.cutoff = progress.as_of
            self.end(work, "failed", AMBIGUOUS if progress.doubtful else UNDATED)
        elif job.item_id and not progress.counts:
            self.end(work, "rejected", NOT_FOUND)
        else:
            self.end(work, "succeeded")
        self.by_work[work].trail = trail

    def postponed(self, work: Work) -> None:
        """The task did not get to the job."""
        self._put_back(work, paused=True, strain=work.strain)

    def set_aside(self, work: Work) -> None:
        """The job goes on alone: it is large, and the others of its claim must not wait for it."""
        self._put_back(work, paused=True, advanced=True, strain=ALONE)

    def all_troubled(self, group: Sequence[Work], trouble: Trouble) -> None:
        if trouble.store:
            self.totals[f"store_errors:{trouble.store}"] += 1
        for work in group:
            if work not in self.by_work:
                self.troubled(work, trouble, alone=len(group) == 1)

    def troubled(self, work: Work, trouble: Trouble, alone: bool) -> None:
        progress = work.progress
        error = error_of(trouble, progress.waiting_since)
        if isinstance(trouble, Fault | Busy) and not alone:
            self._put_back(work, strain=work.strain + 1)
        elif isinstance(trouble, Outage):
            progress.waiting_since, progress.waits = error.since, progress.waits + 1
            delay = min(100 * 2 ** min(progress.waits, 10), 5000)
            suspect = isinstance(trouble, Busy) or (not alone and progress.waits >= SUSPECT_WAITS)
            self._put_back(work, error, delay=delay, strain=work.strain + suspect)
        elif isinstance(trouble, Fault) and progress.faults + 1 < MAX_FAULTS:
            progress.faults += 1
            self._put_back(work, error, delay=500 * progress.faults, strain=ALONE)
        else:
            self.end(work, "failed", error)

    def _put_back(self, work: Work, error: JobError | None = None, **how: Any) -> None:
        result = work.result(error=error and error.model_dump())
        how |= {"crossing": (work.progress.crossing and not work.job.dry_run) or None, "lengthy": work.lengthy or None}
        self.by_work[work] = Outcome(work.job.job_id, result, progress=work.progress.dump(), **how)

    def end(self, work: Work, state: State, error: JobError | None = None) -> None:
        progress, job, now = work.progress, work.job, now_ms()
        result = work.result(finished_at=now, error=error and error.model_dump())
        outcome = self.by_work[work] = Outcome(job.job_id, result, state, progress.counts, undated=progress.undated)
        if not job.dry_run and (progress.counts or not job.replay_of or state == "failed"):
            claims = self._claims(work, state, error, now)
            outcome.receipt = self._signer.receipt(claims)
            outcome.tags = [claims["subject"], *([records.tag(job.reference)] if job.reference else [])]
        if state == "failed":
            outcome.progress = self._for_retry(work, now)
        if error:
            self._errors[work] = error.code
        if not job.replay_of:
            ms = max(0, now - round(job.accepted_at.timestamp() * 1000))
            bucket = next(bound for bound in records.DURATION_BUCKETS if ms <= bound * 1000)
            self.totals.update({f"seconds:{job.kind}:{bucket}": 1, f"ms:{job.kind}": ms})

    def _for_retry(self, work: Work, now: int) -> str:
        """A retry covers only what was created before the failure, and counts only rows that it finds itself."""
        progress = replace(work.progress, noted={}, faults=0, waits=0, waiting_since=None)
        if progress.doubtful or progress.undated:
            progress = replace(progress, graph_done=False, groups=[], doubtful=False, undated=0)
        if not progress.graph_done:
            progress.cutoff = progress.cutoff or now
        return progress.dump()

    def _trail(self, work: Work) -> str | None:
        progress = work.progress
        # A replayed clear finds its own groups' rows without ids.
        own = set(progress.groups)
        if work.job.kind == "erase_user":
            own |= {group for group in progress.removed if self._layout.groups.owns(work.job.owner, group)}
        removed = merged({g: ids for g, ids in progress.removed.items() if g not in own}, progress.shared)
        if work.job.dry_run or not (removed or progress.lines or (progress.touched and not work.job.replay_of)):
            return None
        return Trail(removed=removed, touched=progress.touched, lines=progress.lines).dump()

    def _claims(self, work: Work, state: State, error: JobError | None, now: int) -> dict[str, Any]:
        job, progress, checked = work.job, work.progress, state != "failed"
        target = {name: getattr(job, name) for name in ("agent_id", "edge_id", "node_id", "episode_id", "replay_of")}
        return {
            "job_id": job.job_id,
            "kind": job.kind,
            "state": state,
            **present(**target, error=error and error.code, undated=progress.undated or None),
            "subject": audit.subject(self._settings.hash_key, job.owner),
            "reference": job.reference,
            "batch_id": job.batch_id,
            "accepted_at": timestamp(job.accepted_at),
            "as_of": timestamp(from_ms(progress.as_of)) if progress.graph_done and progress.as_of else None,
            "finished_at": timestamp(from_ms(now)),
            "counts": {name: progress.counts.get(name, 0) for name in COUNTS},
            "stores": ["neo4j", "qdrant"] if checked else [],
            "collections": [table.collection for table in self._layout.overlay] if checked else [],
            "keeps": KEEPS[job.kind] + (["summaries"] if self._layout.summaries == "keep" else []),
        }

    def report(self) -> None:
        """Logs the endings, once the ledger has them."""
        for work, outcome in self.by_work.items():
            job = work.job
            if outcome.undated:
                log.warning("undated_items_spared", job_id=job.replay_of or job.job_id, items=outcome.undated)
            if outcome.state and (outcome.receipt or not job.replay_of):
                fields = present(batch_id=job.batch_id, replay_of=job.replay_of, error=self._errors.get(work))
                log.info("job_ended", job_id=job.job_id, kind=job.kind, state=outcome.state, **fields, **outcome.counts)
