"""Follows the audit stream, and drops the host's cached search results for each scope that changed."""

from collections.abc import Callable, Iterator

from expunge.client import Client
from expunge.jobs import Job


def drop_caches(client: Client, after: int, drop: Callable[[Job], object]) -> Iterator[int]:
    """Yields each entry's `seq` once it is dealt with. Store the last, and pass it as `after` at the next start."""
    for entry in client.audit(after, follow=True):
        if entry.state != "rejected":  # a failed job may have removed a part
            drop(client.job(entry.job_id))  # the job has the user_id or graph_id, which the entry does not
        yield entry.seq
