"""What the API and the worker both do to their process at start."""

import gc

from expunge import logs


def prepare() -> None:
    """Call it once the modules are loaded."""
    logs.configure()
    # A group of jobs makes many short-lived objects and few cycles. With Python's defaults, each few groups would set
    # off a collection that walks every module, for tens of milliseconds.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
