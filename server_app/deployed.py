"""A run on nodes that hold their own shards: no scene, so the task comes from the handshake."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from flwr.serverapp import Grid

from fed_protocol.grids.stream.grid import StreamGrid
from fed_protocol.grids.stream.switchboard import Switchboard
from fed_protocol.messages import ClientFacts
from fed_protocol.run_files import RunConfig
from fed_protocol.settings import Settings
from noisy_data.dataset import Task
from noisy_data.errors import InputError
from noisy_data.shard import Shard, open_shard
from server_app.attendance import Attendance
from server_app.coordinator import run_on_grid
from server_app.launch import new_launch, resumed_launch
from server_app.preflight import Federation
from server_app.records import Summary
from server_app.site import Site

ON = "superlink"

log = logging.getLogger("fedsift")


def run_deployed(
    flower: Grid, given: Mapping[str, object], resume: str, site: Site | None
) -> Summary:
    base, settings = site.runs if site else Path(), Settings.parse(given)
    stored = RunConfig.read(base / resume) if resume else None
    if stored:
        settings = Settings.parse(stored.settings).changed(given)
    test = _test_shard(site)
    with _opened(settings.grid, flower, site) as grid:
        attendance = Attendance(grid, site, stored.sizes if stored else {})

        def gather() -> Federation:
            clients = attendance.survey(settings)
            if test is None and not any(client.holdout for client in clients):
                raise InputError(
                    "Nothing can score this run. Copy a test shard's files into the coordinator's "
                    "test folder, or give clients a held-out part of at least their min-chunk."
                )
            task = stored.task if stored else test.manifest.task if test else common_task(clients)
            checksum = test.manifest.checksum if test else ""
            return Federation(task, attendance.expected(), test, checksum)

        if stored:
            launch = resumed_launch(base / resume, given, ON, gather)
        else:
            paths = {"out": base / settings.out}
            if file := settings.weights_file():
                paths["init-weights"] = base / file
            launch = new_launch(settings.changed(paths), ON, gather)
        return run_on_grid(launch, grid, attendance)


def common_task(clients: Sequence[ClientFacts]) -> Task:
    """Take the shape that most clients have, with all their classes and pooled statistics."""
    shapes = [client.task.shape for client in clients]
    shape = max(shapes, key=shapes.count)
    tasks, sizes = zip(*((c.task, c.size) for c in clients if c.task.shape == shape), strict=True)
    classes = tuple(dict.fromkeys(name for task in tasks for name in task.classes))
    task: Task = tasks[0].model_copy(update={"classes": classes})
    if all((other.mean, other.std) == (task.mean, task.std) for other in tasks):
        return task
    means, stds = (np.array([getattr(each, key) for each in tasks]) for key in ("mean", "std"))
    mean = np.average(means, axis=0, weights=sizes)
    std = np.sqrt(np.average(stds**2 + (means - mean) ** 2, axis=0, weights=sizes))
    return task.model_copy(update={"mean": tuple(mean.tolist()), "std": tuple(std.tolist())})


def _test_shard(site: Site | None) -> Shard | None:
    if site and site.test.is_dir() and any(site.test.iterdir()):
        return open_shard(site.test)
    return None


@contextmanager
def _opened(name: str, flower: Grid, site: Site | None) -> Iterator[Grid]:
    if name == "local":
        raise InputError("The local grid cannot reach nodes that hold their own shards.")
    if site and name != "flower":
        log.info("Grid: stream.")
        keys = site.certificate.read_bytes(), site.key.read_bytes()
        with StreamGrid(flower, Switchboard(site.stream_address, *keys)) as grid:
            yield grid
    elif name == "stream":
        raise InputError("The stream grid needs a coordinator that `fedsift provision` made.")
    else:
        log.info("Grid: flower, which takes seconds for each round trip.")
        yield flower
