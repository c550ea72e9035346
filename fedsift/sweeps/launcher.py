"""Run the unfinished cells through a Ray driver, and keep the manifest and the user up to date."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import PIPE
from urllib.parse import urlsplit

import torch

from fed_protocol.settings import Settings
from fedsift.simulation.guard import start_guarded
from fedsift.simulation.superlink import private_environment
from fedsift.sweeps import protocol
from fedsift.sweeps.cache_keys import REGISTRIES, code_fingerprint, named_code
from fedsift.sweeps.cells import Cell
from fedsift.sweeps.manifest import SweepFolder, rounds_done, summary_of
from fedsift.sweeps.naming import describe, varying_keys
from fedsift.sweeps.protocol import CellSpec, SweepSpec
from fedsift_base.errors import InputError, RunError
from fedsift_base.events import Advanced, Event, emit, log
from server_app.relay import Relay
from server_app.runner.local_grid import cores

CONNECT_SECONDS = 10
LOOPBACK = ("127.0.0.1", "::1", "localhost")
MANY_MACHINES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def run_cells(cells: list[Cell], folder: SweepFolder, address: str | None, workers: int) -> None:
    # Two spellings of one experiment share a run.
    runs = {cell.run: cell for cell in cells}
    left = [cell for run, cell in runs.items() if not summary_of(folder.path / run)]
    log.info("%d cell(s): %d finished, %d to run.", len(runs), len(runs) - len(left), len(left))
    if left:
        spec = _sweep_spec(left, folder.path, address, workers)
        run_driver(spec, _Progress(cells, left, folder).take)


def _sweep_spec(cells: list[Cell], sweep: Path, address: str | None, workers: int) -> SweepSpec:
    code_of, specs = cache(_code_of), []
    for cell in sorted(cells, key=lambda cell: -cell.work_left(sweep)):
        # Left to itself, each run would spread over all of the cores.
        settings = cell.settings.changed({"workers": cell.settings.workers or 1})
        code, own_code = code_of(settings.changed({"seed": 0}))
        specs.append(
            CellSpec(
                run=cell.run,
                scene=cell.scene.folder,
                checksum=cell.scene.checksum,
                settings=settings.stored(),
                code=code,
                own_code=own_code,
                weights=settings.weights_file(),
                cores=settings.threads * settings.workers,
            )
        )
    wanted = sorted((each.cores for each in specs), reverse=True)
    return SweepSpec(
        sweep=sweep,
        cwd=Path.cwd(),
        cells=specs,
        address=address,
        workers=workers,
        cpus=sum(wanted[:workers]) if workers else min(sum(wanted), cores()),
        gpus=torch.cuda.device_count(),
    )


def _code_of(settings: Settings) -> tuple[str, dict[str, Path]]:
    modules = (module for kind in REGISTRIES for module in named_code(settings, kind))
    own = {module.import_path: module.file for module in modules if not module.is_installed}
    return code_fingerprint(settings, installed=True), own


class _Progress:
    def __init__(self, cells: list[Cell], left: list[Cell], folder: SweepFolder) -> None:
        self._folder = folder
        self._names = names_by_run(cells)
        self._rounds = {cell.run: cell.settings.rounds for cell in left}
        self._done = {run: rounds_done(folder.path / run) for run in self._rounds}
        self._running: set[str] = set()
        self._ended = 0

    def take(self, event: Event) -> None:
        match event:
            case protocol.WorkerLost(run=run):
                log.warning("%s: Its worker was lost. Trying once more.", self._names[run])
            case protocol.CellStarted(run=run):
                self._running.add(run)
                log.debug("Began %s.", self._names[run])
            case protocol.CellEnded():
                self._end(event)
            case protocol.Heartbeat():
                self._done |= {run: rounds_done(self._folder.path / run) for run in self._running}
                done, total = sum(self._done.values()), sum(self._rounds.values())
                text = f"Round {done}/{total}: {len(self._running)} cell(s) running"
                emit(Advanced(text=text, done=done, total=total))

    def _end(self, event: protocol.CellEnded) -> None:
        self._folder.note_attempt(event.run, event.error, event.seconds)
        self._running.discard(event.run)
        self._done[event.run] = self._rounds[event.run]
        self._ended += 1
        heading = f"Cell {self._ended}/{len(self._rounds)}, {self._names[event.run]}"
        if summary := summary_of(self._folder.path / event.run):
            log.info("%s: accuracy %.2f%%, %.1f s", heading, 100 * summary.accuracy, event.seconds)
        else:
            log.warning("%s, failed: %s", heading, event.error)
            log.debug("%s", event.details)


def names_by_run(cells: list[Cell]) -> dict[str, str]:
    points = [cell.choice.recipe | cell.choice.settings for cell in cells]
    keys = varying_keys(points)
    return {cell.run: describe(point, keys) for cell, point in zip(cells, points, strict=True)}


def host_and_port(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    raise InputError(
        f"--ray-address must be the HOST:PORT that `ray start --head` printed, not '{address}'. "
        "Start the sweep on one of the cluster's machines."
    )


def check_reachable(address: str) -> None:
    """Ray itself would try for many minutes."""
    try:
        socket.create_connection(host_and_port(address), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"No Ray answers at {address}: {error}. Check --ray-address, or leave it out to run "
            "on this machine."
        ) from error


def run_driver(spec: SweepSpec, take: Callable[[Event], None]) -> None:
    """However this ends, even by SIGKILL, the guard ends the driver and all that it started."""
    relay = Relay(take)
    with tempfile.TemporaryDirectory(prefix="fedsift-", ignore_cleanup_errors=True) as scratch:
        file = Path(scratch, "spec.json")
        file.write_text(spec.model_dump_json(), encoding="utf-8")
        command = [sys.executable, "-m", "fedsift.sweeps.driver", str(file)]
        environment = _environment(Path(scratch, "home"), spec.address)
        # Ray puts its driver's folder on every worker's path. The root is one that all have.
        with start_guarded(command, environment, Path(os.sep), PIPE) as guard:
            assert guard.stdout is not None
            for line in guard.stdout:
                if isinstance(relay.take(line), protocol.SweepEnded):
                    return
    kept = "Ray stopped before the sweep's end. Finished rounds are kept: run the sweep again."
    raise RunError(relay.cause(kept))


def _environment(home: Path, address: str | None) -> dict[str, str]:
    environment = private_environment(home)
    if address and host_and_port(address)[0] not in LOOPBACK:
        environment[MANY_MACHINES] = os.environ.get(MANY_MACHINES, "1")
    if (token := Path.home() / ".ray" / "auth_token").is_file():  # where Ray would have looked
        environment.setdefault("RAY_AUTH_TOKEN_PATH", str(token))
    return environment
