"""How jobs, batches and heartbeats are written to the ledger and read back."""

import hashlib
from collections.abc import Mapping
from typing import Any

import orjson

from expunge.errors import BadSetup
from expunge.jobs import COUNTS, STATES, UNFINISHED, Batch, Counts, Job, JobRequest, from_ms
from expunge.ledger.scripts import present
from expunge.stats import WorkerHealth

FORMAT = 1
# A worker that has missed this many milliseconds of heartbeats no longer counts as live.
SILENCE = 10_000
# The upper bounds, in seconds, under which the ledger counts how long jobs took.
DURATION_BUCKETS = (0.05, 0.25, 1, 5, 30, 300, 3600, float("inf"))


def tag(reference: str) -> str:
    """A reference's name in the indexes."""
    return hashlib.sha256(reference.encode()).hexdigest()[:32]


def new_job(request: JobRequest, app_id: str | None) -> dict[str, Any]:
    spec = request.model_dump(exclude_defaults=True) | present(app_id=app_id)
    return present(
        kind=request.kind,
        owner=str(request.owner),
        spec=orjson.dumps(spec).decode(),
        ref=tag(request.reference) if request.reference else None,
        mates="dry" if request.dry_run else "item" if request.kind in ("delete_edge", "delete_node") else None,
    )


def _check_format(record: Mapping[str, Any]) -> None:
    if int(record["v"]) > FORMAT:
        raise BadSetup(f"The ledger holds records of format {record['v']}, from a later release. Upgrade this one.")


def job_from(record: Mapping[str, Any]) -> Job:
    _check_format(record)
    result = orjson.loads(record.get("result", "{}"))
    return Job(
        **orjson.loads(record["spec"]),
        job_id=record["id"],
        state=record["state"],
        attempts=record["attempts"],
        batch_id=record.get("batch"),
        replay_of=record.get("of"),
        accepted_at=from_ms(int(record["at"])),
        as_of=from_ms(result["as_of"]) if "as_of" in result else None,
        finished_at=from_ms(result["finished_at"]) if "finished_at" in result else None,
        counts=result.get("counts", {}),
        error=result.get("error"),
    )


def batch_from(record: Mapping[str, Any]) -> Batch:
    _check_format(record)
    states = {state: int(record.get(state, 0)) for state in (*STATES, "invalid")}
    return Batch(
        **orjson.loads(record["spec"]),
        batch_id=record["id"],
        accepted_at=from_ms(int(record["at"])),
        total=record["total"],
        done=not any(states[state] for state in UNFINISHED),
        states=states,
        counts=Counts(**{name: record.get(name, 0) for name in COUNTS}),
        matched_nothing=record.get("matched_nothing", 0),
    )


def live_workers(stats: Mapping[str, Any]) -> list[WorkerHealth]:
    beats = {name: orjson.loads(beat) for name, beat in sorted(stats["workers"].items())}
    return [
        WorkerHealth(**orjson.loads(beat["health"]), name=name, seen_at=from_ms(beat["at"]))
        for name, beat in beats.items()
        if beat["at"] > stats["now"] - SILENCE
    ]
