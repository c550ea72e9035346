"""The Ray tasks that run a cell. The driver imports this too, so torch loads only inside them."""

import importlib
import logging
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray

import fedsift
from fed_protocol.run_format import is_run
from fed_protocol.settings import Settings
from fedsift.sweeps.fingerprints import VERSION, code_fingerprint
from fedsift.sweeps.node_cache import NodeCache
from fedsift.sweeps.orders import CellOrder, Event
from fedsift.sweeps.travel import Files, pack, unpack
from fedsift_base.errors import InputError, RunError

BYTES_A_SECOND = 2e6  # the most that one cell's checkpoints take of the network, on average
ROUND_LINE = "Round "  # logged right after each commit


@dataclass(frozen=True)
class Update:
    event: Event | None = None
    run: Files = field(default_factory=dict)


@dataclass(frozen=True)
class Luggage:
    """All that a cell needs of the driver's disk."""

    scene: dict[str, "ray.ObjectRef[Any]"]  # fetched only by a node that lacks them
    run: Files  # as far as it got before
    own_code: Files
    weights: Files


def run_in_place(cell: CellOrder, sweep: Path, cwd: Path) -> Iterator[Update]:
    """On the driver's machine, where each round is committed straight to the sweep's folder."""
    yield Update(Event(kind="began", run=cell.run))
    os.chdir(cwd)
    yield Update(_attempt(cell, partial(_train, cell, sweep / cell.scene, sweep / cell.run)))


def run_away(cell: CellOrder, luggage: Luggage) -> Iterator[Update]:
    """On a cluster's node. The run folder goes back now and then, and at the end."""
    yield Update(Event(kind="began", run=cell.run))
    cache, updates = NodeCache(Path(tempfile.gettempdir())), SimpleQueue[Update | None]()
    with cache.workplace() as here, ThreadPoolExecutor(1) as thread:
        scene, run = here / "scene", here / "run"

        def work() -> None:
            cache.lend_scene(cell.checksum, partial(_fetch, luggage), scene)
            unpack(luggage.run, run)
            unpack(luggage.weights, here / "weights")
            settings = dict(cell.settings)
            if cell.weights:
                settings["init-weights"] = str(here / "weights" / cell.weights.name)
            with _importable(luggage.own_code, here / "code"), _sending(run, updates.put):
                _train(cell.model_copy(update={"settings": settings}), scene, run)

        ended = thread.submit(_attempt, cell, work)
        ended.add_done_callback(lambda _: updates.put(None))
        while update := updates.get():
            yield update
        event, files = ended.result(), pack(run)
    text = event.text.replace(str(run), cell.run).replace(str(scene), cell.scene)
    yield Update(event.model_copy(update={"text": text}), files)


def _attempt(cell: CellOrder, work: Callable[[], None]) -> Event:
    importlib.import_module("fedsift.api.runs")  # a worker's start is no part of a cell's time
    start, error, details = time.monotonic(), "", ""
    try:
        work()
    except (InputError, RunError) as failure:
        error, details = str(failure), traceback.format_exc()
    except (Exception, SystemExit) as failure:  # a user's code may raise anything
        error, details = f"{type(failure).__name__}: {failure}", traceback.format_exc()
    seconds = time.monotonic() - start
    return Event(kind="ended", run=cell.run, text=error, details=details, seconds=seconds)


def _train(cell: CellOrder, scene: Path, run: Path) -> None:
    settings = Settings.parse(cell.settings)
    if code_fingerprint(settings) != cell.code:
        raise RunError(
            f"The cell's code, its files or fedsift ({VERSION} at the worker) are not as they were "
            "when the sweep began. After an edit, run the sweep again. On a cluster, give every "
            "node the same versions."
        )
    if is_run(run):
        fedsift.resume(
            run, on="local", scene=scene, **settings.model_dump(include={"workers", "timeout"})
        )
    else:
        fedsift.run(**cell.settings | {"scene": scene, "out": run})


def _fetch(luggage: Luggage, folder: Path) -> None:
    for name, reference in luggage.scene.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(ray.get(reference).data)


@contextmanager
def _importable(own_code: Files, folder: Path) -> Iterator[None]:
    unpack(own_code, folder)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:  # the worker goes on to other cells, and the folder does not
        sys.path.remove(str(folder))
        tops = {name.partition("/")[0].partition(".")[0] for name in own_code}
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]


class _Sender(logging.Handler):
    """It is called in the run's own thread, so the folder is never caught half written."""

    def __init__(self, run: Path, send: Callable[[Update], None]) -> None:
        super().__init__()
        self._run, self._send, self._due = run, send, 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage().startswith(ROUND_LINE) and time.monotonic() >= self._due:
            files = pack(self._run)
            self._send(Update(run=files))
            self._due = time.monotonic() + sum(map(len, files.values())) / BYTES_A_SECOND


@contextmanager
def _sending(run: Path, send: Callable[[Update], None]) -> Iterator[None]:
    log, sender = logging.getLogger("fedsift"), _Sender(run, send)
    log.setLevel(logging.INFO)
    log.addHandler(sender)
    try:
        yield
    finally:
        log.removeHandler(sender)
