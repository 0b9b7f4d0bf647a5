"""A pipeline task that erases every user in a ticket export. It is safe to run again at any moment."""

import csv
import hashlib
import io
import os
import sys
from pathlib import Path

from expunge.client import Client


def erase_tickets(export: Path, night: str) -> list[dict[str, str]]:
    """Returns each ticket's outcome, with the receipt to attach to it."""
    # The same night and file give the same batch. Another night erases what was learnt since.
    key = f"{night}-{hashlib.sha256(export.read_bytes()).hexdigest()}"
    with Client(os.environ["EXPUNGE_URL"], os.environ["EXPUNGE_TOKEN"]) as client:
        batch = client.submit_batch(export, kind="erase_user", key=key, columns=["reference:Ticket"])
        batch = client.wait_batch(client.retry_batch(batch.batch_id), timeout=3600)
        return list(csv.DictReader(io.StringIO(client.report(batch.batch_id), newline="")))


if __name__ == "__main__":
    for ticket in erase_tickets(Path(sys.argv[1]), sys.argv[2]):
        print(ticket["reference"], ticket["state"], ticket["error"])
