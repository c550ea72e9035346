"""The Ray tasks that run a cell. The driver imports this too, so torch loads only inside them."""

import importlib
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray

import fedsift
from fed_protocol.run_format import is_run
from fed_protocol.settings import Settings
from fedsift.sweeps.cache_keys import VERSION, code_fingerprint
from fedsift.sweeps.node_cache import NodeCache
from fedsift.sweeps.protocol import CellEnded, CellSpec, CellStarted
from fedsift.sweeps.transfer import Files, pack, unpack
from fedsift_base.errors import InputError, RunError
from fedsift_base.events import Event, RoundFinished, subscribed

BYTES_A_SECOND = 2e6  # the most that one cell's checkpoints take of the network, on average

Update = Event | Files  # the files are the run folder's


@dataclass(frozen=True)
class CellFiles:
    """All that a cell needs of the driver's disk."""

    scene: dict[str, "ray.ObjectRef[Any]"]  # fetched only by a node that lacks them
    run: Files  # as far as it got before
    own_code: Files
    weights: Files


def run_locally(cell: CellSpec, sweep: Path, cwd: Path) -> Iterator[Update]:
    """On the driver's machine, where each round is committed straight to the sweep's folder."""
    yield CellStarted(run=cell.run)
    os.chdir(cwd)
    yield _attempt(cell, partial(_train, cell, sweep / cell.scene, sweep / cell.run))


def run_on_node(cell: CellSpec, files: CellFiles) -> Iterator[Update]:
    """On a cluster's node. The run folder goes back now and then, and at the end."""
    yield CellStarted(run=cell.run)
    cache, updates = NodeCache(Path(tempfile.gettempdir())), SimpleQueue[Files | None]()
    with cache.workplace() as here, ThreadPoolExecutor(1) as thread:
        scene, run, due = here / "scene", here / "run", 0.0

        def send_back(event: Event) -> None:
            """It is called in the run's own thread, so the folder is never caught half written."""
            nonlocal due
            if isinstance(event, RoundFinished) and time.monotonic() >= due:
                updates.put(packed := pack(run))
                due = time.monotonic() + sum(map(len, packed.values())) / BYTES_A_SECOND

        def work() -> None:
            cache.lend_scene(cell.checksum, partial(_fetch, files), scene)
            unpack(files.run, run)
            unpack(files.weights, here / "weights")
            settings = dict(cell.settings)
            if cell.weights:
                settings["init-weights"] = str(here / "weights" / cell.weights.name)
            with _importable(files.own_code, here / "code"), subscribed(send_back):
                _train(cell.model_copy(update={"settings": settings}), scene, run)

        ended = thread.submit(_attempt, cell, work)
        ended.add_done_callback(lambda _: updates.put(None))
        while (update := updates.get()) is not None:
            yield update
        event = ended.result()
        yield pack(run)
    error = event.error.replace(str(run), cell.run).replace(str(scene), cell.scene)
    yield event.model_copy(update={"error": error})


def _attempt(cell: CellSpec, work: Callable[[], None]) -> CellEnded:
    importlib.import_module("fedsift.api.runs")  # a worker's start is no part of a cell's time
    start, error, details = time.monotonic(), "", ""
    try:
        work()
    except (InputError, RunError) as failure:
        error, details = str(failure), traceback.format_exc()
    except (Exception, SystemExit) as failure:  # a user's code may raise anything
        error, details = f"{type(failure).__name__}: {failure}", traceback.format_exc()
    seconds = time.monotonic() - start
    return CellEnded(run=cell.run, error=error, details=details, seconds=seconds)


def _train(cell: CellSpec, scene: Path, run: Path) -> None:
    settings = Settings.parse(cell.settings)
    if code_fingerprint(settings, installed=True) != cell.code:
        raise RunError(
            f"The cell's code, its files or fedsift ({VERSION} at the worker) are not as they were "
            "when the sweep began. After an edit, run the sweep again. On a cluster, give every "
            "node the same versions."
        )
    if is_run(run):
        movable = settings.model_dump(include={"workers", "timeout", "tensorboard"})
        fedsift.resume(run, on="local", scene=scene, **movable)
    else:
        fedsift.run(**cell.settings | {"scene": scene, "out": run})


def _fetch(files: CellFiles, folder: Path) -> None:
    for name, reference in files.scene.items():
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
