"""Finds the programs that some tests drive, and fetches those that the machine lacks."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from expunge_ops.local import LocalError, downloads

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@cache
def promtool():
    if found := shutil.which("promtool"):
        return Path(found)
    # conda-forge's `prometheus` has only the server.
    if not shutil.which("apt-get"):
        raise LocalError("Install Prometheus (on macOS, `brew install prometheus`) so that `promtool` is on PATH.")
    return downloads.cached("promtool-debian", _unpack_promtool) / "promtool"


def _unpack_promtool(target, scratch):
    """Unpacking needs no root and starts no server. The package lists are private, as the machine may have none."""
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch / 'cache'}"]
    _run(*apt, "update")
    for package in ("promtool", "prometheus"):  # newer releases give it a package of its own
        subprocess.run([*apt, "download", package], cwd=scratch, capture_output=True, check=False)
        for archive in scratch.glob(f"{package}_*.deb"):
            _run("dpkg", "-x", archive, scratch / "files")
            shutil.move(scratch / "files/usr/bin/promtool", target)
            return
    raise LocalError("apt has no package with `promtool`. Put it on PATH.")


def chromium(playwright):
    if not _browser_on_path() and os.geteuid() == 0 and _is_debian():
        _run("apt-get", "update")
        options = ("-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=120")
        _run("apt-get", "install", *options, "chromium", "fonts-liberation")
    if found := _browser_on_path():
        return Path(found)
    own = Path(playwright.chromium.executable_path)
    if not own.exists():
        try:
            _run(sys.executable, "-m", "playwright", "install", "--no-shell", "chromium")
        except LocalError as error:
            raise LocalError(f"Install Chromium so that one of {', '.join(BROWSERS)} is on PATH.\n{error}") from error
    return own


def _browser_on_path():
    return next(filter(None, map(shutil.which, BROWSERS)), None)


def _is_debian():
    """Not its relatives: Ubuntu's package only points to a snap."""
    release = Path("/etc/os-release")
    return release.exists() and "ID=debian" in release.read_text().splitlines()


def _run(*command):
    environ = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(command, env=environ, capture_output=True, text=True, check=False)
    if done.returncode:
        raise LocalError(f"`{' '.join(map(str, command))}` failed:\n{(done.stdout + done.stderr)[-2000:]}")
