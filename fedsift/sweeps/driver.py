"""The Ray driver: it submits cells in order, each with its resources, and sends their events.

It is a process of its own, so that Ray gets a private environment and can be ended as a whole.
"""

import math
import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from fedsift.sweeps import protocol
from fedsift.sweeps.protocol import CellEnded, CellSpec, SweepSpec
from fedsift.sweeps.transfer import files_in, merge_run, pack
from fedsift.sweeps.worker import CellFiles, Update, run_locally, run_on_node
from fedsift_base.errors import InputError, RunError
from fedsift_base.events import Event, Logged, send
from noisy_data.synthesis.truth import TRUTH

CELLS_A_GPU = 2  # one alone leaves a GPU idle while it prepares batches and averages
TICK_SECONDS = 10.0
LOCAL_STORE_BYTES = 80 * 2**20  # near Ray's least: nothing large travels on one machine


@dataclass(frozen=True)
class Resources:
    cpus: float
    gpus: float


def _total(parts: Sequence[Resources]) -> Resources:
    return Resources(sum(part.cpus for part in parts), sum(part.gpus for part in parts))


def resources_for(
    cores: int, device: str, nodes: Sequence[Resources], workers: int, cells: int
) -> Resources:
    """`workers` is the most cells at once, or 0. `cells` is how many the sweep has to run."""
    gpus = _total(nodes).gpus if device != "cpu" else 0
    hosts = [node.cpus for node in nodes if node.cpus and (node.gpus or not gpus)]
    cpus = min(cores, max(hosts, default=math.inf))
    if not gpus:
        return Resources(cpus, 0)
    # Ray fills one GPU before it starts on the next, so a share is as large as it can be.
    at_once = min(cells, workers or CELLS_A_GPU * gpus, max(1, sum(hosts) // cpus))
    return Resources(cpus, math.floor(1000 / math.ceil(at_once / gpus)) / 1000)


def has_room(running: Sequence[Resources], nodes: Sequence[Resources], workers: int) -> bool:
    """Whether to hand Ray another cell.

    Ray keeps no order among waiting tasks, so only one waits. It keeps the workers busy, and shows
    an autoscaler that there is more to do.
    """
    if workers:
        return len(running) < workers
    taken, present = _total(running), _total(nodes)
    return taken.cpus <= present.cpus and taken.gpus <= present.gpus


@dataclass(frozen=True)
class Submitted:
    cell: CellSpec
    share: Resources
    scene: dict[str, Any]  # its files in the object store, which last as long as these references


class Driver:
    def __init__(self, spec: SweepSpec) -> None:
        self._spec = spec
        self._waiting = deque(spec.cells)
        self._submitted: dict[Any, Submitted] = {}
        self._retried: set[str] = set()
        self._tasks: dict[Resources, Any] = {}

    def run(self) -> None:
        tick = time.monotonic()
        while self._waiting or self._submitted:
            self._submit()
            ready, _ = ray.wait(list(self._submitted), timeout=TICK_SECONDS)
            for updates in ready:
                self._take(updates)
            if time.monotonic() - tick >= TICK_SECONDS:
                send(protocol.Heartbeat())
                tick = time.monotonic()

    def _submit(self) -> None:
        spec, nodes = self._spec, _nodes() if self._waiting else []
        while self._waiting and has_room(self._shares(), nodes, spec.workers):
            cell = self._waiting.popleft()
            device = cell.settings["device"]
            share = resources_for(cell.cores, device, nodes, spec.workers, len(spec.cells))
            if share not in self._tasks:
                # Ray gives a GPU task a fresh process only if it is told here, not in `options`.
                remote = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_retries=0)
                task: Any = run_on_node if spec.address else run_locally
                self._tasks[share] = remote(task)
            try:
                self._start(cell, share)
            except OSError as error:
                send(CellEnded(run=cell.run, error=f"Cannot send its files: {error}"))

    def _shares(self) -> list[Resources]:
        return [task.share for task in self._submitted.values()]

    def _start(self, cell: CellSpec, share: Resources) -> None:
        spec, task = self._spec, self._tasks[share]
        if not spec.address:
            self._submitted[task.remote(cell, spec.sweep, spec.cwd)] = Submitted(cell, share, {})
            return
        stored = {each.cell.checksum: each.scene for each in self._submitted.values()}
        files = CellFiles(
            scene=stored.get(cell.checksum) or _store(spec.sweep / cell.scene),
            run=pack(spec.sweep / cell.run),
            own_code={name: file.read_bytes() for name, file in cell.own_code.items()},
            weights={cell.weights.name: cell.weights.read_bytes()} if cell.weights else {},
        )
        self._submitted[task.remote(cell, files)] = Submitted(cell, share, files.scene)

    def _take(self, updates: Any) -> None:
        cell, sweep = self._submitted[updates].cell, self._spec.sweep
        try:
            update: Update = ray.get(next(updates))
            if isinstance(update, dict) and update:
                merge_run(update, sweep / cell.run, sweep / cell.scene, cell.weights)
        except (RayError, StopIteration) as error:
            del self._submitted[updates]
            self._lost(cell, error)
            return
        except (OSError, InputError, RunError) as error:
            ray.cancel(updates, force=True)
            text = f"Its run folder could not be brought back: {error}"
            update = CellEnded(run=cell.run, error=text)
        if isinstance(update, Event):
            send(update)
        if isinstance(update, CellEnded):
            del self._submitted[updates]

    def _lost(self, cell: CellSpec, error: Exception) -> None:
        if isinstance(error, RayTaskError):
            cause = str(error.cause).strip().rpartition("\n")[2]
            text = f"It could not run on its node: {cause}. Does the node have the same fedsift?"
        elif cell.run in self._retried:
            text = (
                f"Its worker was lost twice ({type(error).__name__}). If memory ran out, lower "
                "--workers."
            )
        else:
            self._retried.add(cell.run)
            self._waiting.appendleft(cell)
            send(protocol.WorkerLost(run=cell.run))
            return
        send(CellEnded(run=cell.run, error=text, details=str(error)))


def _nodes() -> list[Resources]:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    resources = [node["Resources"] for node in nodes if node["Alive"]]
    return [Resources(found.get("CPU", 0), found.get("GPU", 0)) for found in resources]


def _store(scene: Path) -> dict[str, Any]:
    """Put a scene in the object store, less its true labels."""
    return {
        name: ray.put(np.asarray(np.memmap(file, np.uint8, "r")))
        for name, file in files_in(scene).items()
        if not name.startswith(f"{TRUTH}/") and file.stat().st_size
    }


def drive(spec: SweepSpec) -> None:
    if spec.address:
        ray.init(spec.address, log_to_driver=False)
    else:
        ray.init(
            "local",
            num_cpus=spec.cpus,
            num_gpus=spec.gpus,
            object_store_memory=LOCAL_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
        )
    total = _total(nodes := _nodes())
    text = f"Ray has {len(nodes)} node(s), {total.cpus:g} core(s) and {total.gpus:g} GPU(s)."
    send(Logged(text=text if total.cpus else f"{text} Waiting for a node with cores."))
    Driver(spec).run()
    if spec.address:
        ray.shutdown()
    send(protocol.SweepEnded())


if __name__ == "__main__":
    drive(SweepSpec.model_validate_json(Path(sys.argv[1]).read_bytes()))
