"""Runs the `expunge` command as a user would."""

import os
import subprocess
import sys


def environment(settings):
    return {name: value for name, value in os.environ.items() if not name.startswith("EXPUNGE_")} | settings


def expunge(settings, *arguments, timeout=120):
    command = [sys.executable, "-m", "expunge_ops", *map(str, arguments)]
    return subprocess.run(command, env=environment(settings), capture_output=True, text=True, timeout=timeout)
