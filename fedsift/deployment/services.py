"""Keeping a party's processes running, and ending them all when told to."""

import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedsift.deployment.folders import LOOPBACK
from fedsift.deployment.journal import Journal
from fedsift.simulation.guard import start_guarded
from fedsift.simulation.superlink import private_environment
from fedsift_base.events import log, receive

TICK_SECONDS = 0.5
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 30.0
HEALTH_FILE = "FEDSIFT_HEALTH_FILE"
COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # Flower writes these even into a pipe


class Service:
    """A command that is started again whenever it ends. It cannot outlive this process."""

    def __init__(self, command: Sequence[str | Path | int], environment: dict[str, str]) -> None:
        self._command = [str(word) for word in command]
        self._name = self._command[0]
        self._environment = environment
        self._guard: subprocess.Popen[str] | None = None
        self._started = self._due = 0.0
        self._pause = SHORTEST_PAUSE

    @property
    def is_running(self) -> bool:
        return self._guard is not None and self._guard.poll() is None

    @property
    def may_start(self) -> bool:
        return True

    def before_start(self) -> None:
        """For a subclass to prepare each start."""

    def on_line(self, line: str) -> None:
        log.info("%s", receive(line) or line)

    def tend(self) -> None:
        now = time.monotonic()
        if self._guard and not self.is_running:
            self.stop()
            was_brief = now - self._started < LONGEST_PAUSE
            self._pause = min(2 * self._pause, LONGEST_PAUSE) if was_brief else SHORTEST_PAUSE
            self._due = now + self._pause
            log.warning("%s ended. It starts again in %g s.", self._name, self._pause)
        if self._guard is None and now >= self._due and self.may_start:
            self.before_start()
            self._started = now
            self._guard = start_guarded(self._command, self._environment, None, subprocess.PIPE)
            relay_output(self._guard, self.on_line)

    def stop(self) -> None:
        if self._guard and self._guard.stdin:
            self._guard.stdin.close()
            self._guard.wait()
        self._guard = None


def relay_output(process: "subprocess.Popen[str]", take: Callable[[str], None]) -> None:
    """Pass on each line of the process's output, from a thread of its own."""

    def relay() -> None:
        assert process.stdout is not None
        with process.stdout as lines:
            for line in lines:
                take(COLOUR.sub("", line).rstrip())

    threading.Thread(target=relay, daemon=True).start()


def supervise(
    services: Sequence[Service], work: Callable[[], bool], journal: Journal | None = None
) -> None:
    """Run until SIGTERM or Ctrl-C. `work` is called at every tick, and says if all is well."""
    ended = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: ended.set())
    health_file = os.environ.get(HEALTH_FILE)
    try:
        while not ended.is_set():
            for service in services:
                service.tend()
            is_healthy = work() and all(service.is_running for service in services)
            if is_healthy and health_file:
                Path(health_file).touch()
            if journal:
                journal.note(healthy=is_healthy)
                journal.save()
            time.sleep(TICK_SECONDS)
    finally:
        for service in services:
            service.stop()
        if journal:
            journal.finish()


def bypass_proxies(*hosts: str) -> None:
    """A site's HTTP proxy is for the way out, never for the processes beside us."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    names = dict.fromkeys(filter(None, [*listed.split(","), LOOPBACK, *hosts]))
    os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(names)))


@contextmanager
def workplace(modules: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a private scratch folder, and the environment for Flower's processes.

    A party's own models and methods may lie in `modules`, which spares it a new image.
    """
    bypass_proxies("superlink")
    with tempfile.TemporaryDirectory(prefix="fedsift-", ignore_cleanup_errors=True) as scratch:
        own = {key: os.environ[key] for key in ("no_proxy", "NO_PROXY")}
        environment = private_environment(Path(scratch, "home")) | own
        environment["PYTHONPATH"] += f"{os.pathsep}{modules}"
        yield Path(scratch), environment
