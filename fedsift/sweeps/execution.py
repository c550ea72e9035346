"""Run a sweep's unfinished cells, and keep its manifest and its user up to date."""

import logging
from pathlib import Path

import torch

from fedsift.sweeps.cells import Cell, rounds_done, summary_of
from fedsift.sweeps.folder import SweepFolder
from fedsift.sweeps.launcher import run_driver
from fedsift.sweeps.named_code import named_code
from fedsift.sweeps.orders import CellOrder, Event, Orders
from fedsift.sweeps.shares import cores_wanted
from fedsift.sweeps.wording import describe_all
from server_app.runner.local_grid import cores

log = logging.getLogger("fedsift")


def run_cells(cells: list[Cell], folder: SweepFolder, address: str | None, workers: int) -> None:
    # Two spellings of one experiment share a run.
    runs = {cell.run: cell for cell in cells}
    left = [cell for run, cell in runs.items() if not summary_of(folder.path / run)]
    log.info("%d cell(s): %d finished, %d to run.", len(runs), len(runs) - len(left), len(left))
    if left:
        orders = make_orders(left, folder.path, address, workers)
        run_driver(orders, _Progress(cells, left, folder).take)


def make_orders(cells: list[Cell], sweep: Path, address: str | None, workers: int) -> Orders:
    longest_first = sorted(cells, key=lambda cell: -cell.work_left(sweep))
    orders = [_order(cell) for cell in longest_first]
    wanted = sorted((cores_wanted(order.settings) for order in orders), reverse=True)
    return Orders(
        sweep=sweep,
        cwd=Path.cwd(),
        cells=orders,
        address=address,
        workers=workers,
        cpus=sum(wanted[:workers]) if workers else min(sum(wanted), cores()),
        gpus=torch.cuda.device_count(),
    )


def _order(cell: Cell) -> CellOrder:
    # Left to itself, each run would spread over all of the cores.
    settings = cell.settings.changed({"workers": cell.settings.workers or 1})
    return CellOrder(
        run=cell.run,
        scene=cell.scene.folder,
        checksum=cell.scene.checksum,
        settings=settings.model_dump(),
        code=cell.code,
        own_code={m.import_path: m.file for m in named_code(settings) if not m.is_installed},
        weights=settings.weights_file(),
    )


class _Progress:
    def __init__(self, cells: list[Cell], left: list[Cell], folder: SweepFolder) -> None:
        self._folder = folder
        self._names = names_by_run(cells)
        self._rounds = {cell.run: cell.settings.rounds for cell in left}
        self._done = {run: rounds_done(folder.path / run) for run in self._rounds}
        self._running: set[str] = set()
        self._ended = 0

    def take(self, event: Event) -> None:
        if event.kind == "ready":
            log.info("%s", event.text)
        elif event.kind == "notice":
            log.warning("%s: %s", self._names[event.run], event.text)
        elif event.kind == "began":
            self._running.add(event.run)
            log.debug("Began %s.", self._names[event.run])
        elif event.kind == "ended":
            self._end(event)
        else:
            self._done |= {run: rounds_done(self._folder.path / run) for run in self._running}
            totals = sum(self._done.values()), sum(self._rounds.values()), len(self._running)
            log.info("Round %d/%d: %d cell(s) running", *totals)

    def _end(self, event: Event) -> None:
        self._folder.note_attempt(event.run, event.text, event.seconds)
        self._running.discard(event.run)
        self._done[event.run] = self._rounds[event.run]
        self._ended += 1
        heading = f"Cell {self._ended}/{len(self._rounds)}, {self._names[event.run]}"
        if summary := summary_of(self._folder.path / event.run):
            log.info("%s: accuracy %.2f%%, %.1f s", heading, 100 * summary.accuracy, event.seconds)
        else:
            log.warning("%s, failed: %s", heading, event.text)
            log.debug("%s", event.details)


def names_by_run(cells: list[Cell]) -> dict[str, str]:
    names = describe_all([cell.choice.recipe | cell.choice.settings for cell in cells])
    return {cell.run: name for cell, name in zip(cells, names, strict=True)}
