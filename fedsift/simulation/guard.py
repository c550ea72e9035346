"""Run a command until our input closes, then end it and all that it started.

The input closes even when the parent is killed outright. Flower starts its helpers in sessions of
their own and Ray's outlive their parents, so descendants are tracked one by one.
"""

import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

WATCH_SECONDS = 1.0


def start_guarded(
    command: list[str], environment: dict[str, str], cwd: Path | None, output: IO[bytes] | int
) -> "subprocess.Popen[str]":
    """Use it in a `with`: leaving closes the guard's input, and waits until all has ended."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *command],
        env=environment,
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    )


def guard(command: list[str]) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    started = {psutil.Process(child.pid)}
    while child.poll() is None and not select.select([sys.stdin], [], [], WATCH_SECONDS)[0]:
        started = _with_descendants(started)
    started = _with_descendants(started)
    for process in started:
        with suppress(psutil.Error):
            process.kill()
    child.wait()
    return child.returncode


def _with_descendants(known: set[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in sorted(known, key=lambda process: process.create_time()):
        if process not in found and process.is_running():
            with suppress(psutil.Error):
                found |= {process, *process.children(recursive=True)}
    return found


if __name__ == "__main__":
    sys.exit(guard(sys.argv[1:]))
