"""The Ray driver: it hands out cells in order, and says on its output how they fare.

It is a process of its own, so that Ray gets a private environment and can be ended as a whole.
"""

import sys
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from fedsift.sweeps.orders import EVENT_MARK, CellOrder, Event, Orders
from fedsift.sweeps.shares import Share, has_room, share_of
from fedsift.sweeps.tasks import Luggage, Update, run_away, run_in_place
from fedsift.sweeps.travel import files_in, land, pack
from fedsift_base.errors import InputError, RunError
from noisy_data.synthesis.truth import TRUTH

TICK_SECONDS = 10.0
LOCAL_STORE_BYTES = 80 * 2**20  # near Ray's least: nothing large travels on one machine


@dataclass(frozen=True)
class Flight:
    cell: CellOrder
    share: Share
    scene: dict[str, Any]  # its files in the object store, which last as long as these references


class Driver:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._waiting = deque(orders.cells)
        self._flights: dict[Any, Flight] = {}
        self._retried: set[str] = set()
        self._tasks: dict[Share, Any] = {}

    def run(self) -> None:
        tick = time.monotonic()
        while self._waiting or self._flights:
            self._hand_out()
            ready = ray.wait(list(self._flights), timeout=TICK_SECONDS)[0] if self._flights else []
            for updates in ready:
                self._take(updates)
            if time.monotonic() - tick >= TICK_SECONDS:
                tell(Event(kind="tick"))
                tick = time.monotonic()

    def _hand_out(self) -> None:
        orders, nodes = self._orders, _nodes() if self._waiting else []
        while self._waiting and has_room(self._shares(), nodes, orders.workers):
            cell = self._waiting.popleft()
            share = share_of(cell.settings, nodes, orders.workers, len(orders.cells))
            if share not in self._tasks:
                # Ray gives a GPU task a fresh process only if it is told here, not in `options`.
                remote = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_retries=0)
                task: Any = run_away if orders.address else run_in_place
                self._tasks[share] = remote(task)
            try:
                self._start(cell, share)
            except OSError as error:
                tell(Event(kind="ended", run=cell.run, text=f"Cannot send its files: {error}"))

    def _shares(self) -> list[Share]:
        return [flight.share for flight in self._flights.values()]

    def _start(self, cell: CellOrder, share: Share) -> None:
        orders, task = self._orders, self._tasks[share]
        if not orders.address:
            self._flights[task.remote(cell, orders.sweep, orders.cwd)] = Flight(cell, share, {})
            return
        stored = {flight.cell.checksum: flight.scene for flight in self._flights.values()}
        luggage = Luggage(
            scene=stored.get(cell.checksum) or _store(orders.sweep / cell.scene),
            run=pack(orders.sweep / cell.run),
            own_code={name: file.read_bytes() for name, file in cell.own_code.items()},
            weights={cell.weights.name: cell.weights.read_bytes()} if cell.weights else {},
        )
        self._flights[task.remote(cell, luggage)] = Flight(cell, share, luggage.scene)

    def _take(self, updates: Any) -> None:
        cell, sweep = self._flights[updates].cell, self._orders.sweep
        try:
            update: Update = ray.get(next(updates))
            if update.run:
                land(update.run, sweep / cell.run, sweep / cell.scene, cell.weights)
        except (RayError, StopIteration) as error:
            del self._flights[updates]
            self._lost(cell, error)
            return
        except (OSError, InputError, RunError) as error:
            ray.cancel(updates, force=True)
            text = f"Its run folder could not be brought back: {error}"
            update = Update(Event(kind="ended", run=cell.run, text=text))
        if update.event:
            tell(update.event)
            if update.event.kind == "ended":
                del self._flights[updates]

    def _lost(self, cell: CellOrder, error: Exception) -> None:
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
            tell(Event(kind="notice", run=cell.run, text="Its worker was lost. Trying once more."))
            return
        tell(Event(kind="ended", run=cell.run, text=text, details=str(error)))


def _nodes() -> list[Share]:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    resources = [node["Resources"] for node in nodes if node["Alive"]]
    return [Share(found.get("CPU", 0), found.get("GPU", 0)) for found in resources]


def _store(scene: Path) -> dict[str, Any]:
    """Put a scene in the object store, less its true labels."""
    return {
        name: ray.put(np.asarray(np.memmap(file, np.uint8, "r")))
        for name, file in files_in(scene).items()
        if not name.startswith(f"{TRUTH}/") and file.stat().st_size
    }


def tell(event: Event) -> None:
    print(f"{EVENT_MARK}{event.model_dump_json()}", flush=True)


def drive(orders: Orders) -> None:
    if orders.address:
        ray.init(orders.address, log_to_driver=False)
    else:
        ray.init(
            "local",
            num_cpus=orders.cpus,
            num_gpus=orders.gpus,
            object_store_memory=LOCAL_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
        )
    nodes = _nodes()
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    text = f"Ray has {len(nodes)} node(s), {cpus:g} core(s) and {gpus:g} GPU(s)."
    tell(Event(kind="ready", text=text if cpus else f"{text} Waiting for a node with cores."))
    Driver(orders).run()
    if orders.address:
        ray.shutdown()
    tell(Event(kind="done"))


if __name__ == "__main__":
    drive(Orders.model_validate_json(Path(sys.argv[1]).read_bytes()))
