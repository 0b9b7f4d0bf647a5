"""The Celery side of the ledger.

A Celery message is a bell: it names a lane and carries no job. The task that answers it claims whatever is ready in
that lane, so a lost, late or repeated message changes nothing, and jobs that arrive together share a transaction.
The ledger's scripts ring it themselves. That is atomic with recording a job, and works on a full Redis, which would
refuse Celery's own publisher.
"""

import orjson

TASK = "expunge.drain"
LANES = ("interactive", "bulk")


def queue(prefix: str, lane: str) -> str:
    return f"{prefix}:bell:{lane}"


def bell() -> str:
    """A message of Celery's task protocol 2, as its Redis transport stores it. A script fills in @ID@ and @LANE@."""
    return orjson.dumps(
        {
            "body": '[["@LANE@"], {}, {}]',
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {"lang": "py", "task": TASK, "id": "@ID@"},
            "properties": {"delivery_tag": "@ID@", "delivery_info": {"exchange": "", "routing_key": "@LANE@"}},
        }
    ).decode()
