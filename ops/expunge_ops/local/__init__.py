"""The local stack: real stores, the API and a worker on one machine, with no Docker."""

from expunge.errors import Explained


class LocalError(Explained):
    """A part of the local stack could not be fetched, started or kept running. The message says why."""
