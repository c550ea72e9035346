"""A run on nodes that hold their own shards: no scene, so the task comes from the handshake."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from flwr.serverapp import Grid

from fed_protocol.messages import Client, RunPrivacy
from fed_protocol.run_format import RunConfig, Summary
from fed_protocol.settings import Settings
from fed_protocol.transport.stream.grid import StreamGrid
from fed_protocol.transport.stream.server import StreamServer
from fedsift_base.errors import InputError, raise_all
from fedsift_base.events import log
from noisy_data.schema.agreement import agree, differences
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Shard, open_shard
from server_app.clients.deployed import DeployedClients
from server_app.clients.site import Site
from server_app.runner import opening
from server_app.runner.coordinator import run_on_grid
from server_app.runner.launch import new_launch, resumed_launch
from server_app.runner.preflight import Federation

ON = "superlink"


def run_deployed(
    flower: Grid, given: Mapping[str, object], resume: str, site: Site | None
) -> Summary:
    base, settings = site.runs if site else Path(), Settings.parse(given)
    stored = RunConfig.read(base / resume) if resume else None
    if stored:
        settings = Settings.parse(stored.settings).changed(given)
    test = _test_shard(site)
    with _opened(settings.grid, flower, site) as grid:
        manager = DeployedClients(grid, site, stored.sizes if stored else {})

        def gather() -> Federation:
            run_id = stored.run_id if stored else secrets.token_hex(8)
            clients = manager.survey(settings, RunPrivacy.of(settings, run_id))
            if test is None and not any(client.facts.holdout for client in clients):
                raise InputError(
                    "Nothing can score this run. Copy a test shard's files into the coordinator's "
                    "test folder, or give clients a held-out part of at least their min-chunk."
                )
            task = agreed_task(clients, test, stored.task if stored else None)
            if not stored and (settings.secure_aggregation or settings.epsilon):
                task = opening.from_clients(grid, clients, settings, run_id, task, test)
            checksum = test.manifest.checksum if test else ""
            samples = sum(client.size for client in clients)
            return Federation(task, manager.expected(), test, checksum, None, samples, run_id)

        if stored:
            launch = resumed_launch(base / resume, given, ON, gather)
        else:
            paths = {"out": base / settings.out}
            if file := settings.weights_file():
                paths["init-weights"] = base / file
            if folder := settings.backbone_folder(base):
                paths["backbone"] = folder
            if probe := settings.probe_folder(base):
                paths["fine-tune"] = probe
            launch = new_launch(settings.changed(paths), ON, gather)
        return run_on_grid(launch, grid, manager)


def agreed_task(clients: Sequence[Client], test: Shard | None, before: Task | None) -> Task:
    """Return the task of a new run, or the one from `before` a resume. Stop at any mismatch."""
    tasks = {client.name: client.facts.task for client in clients}
    if before is None:
        sizes = [client.size for client in clients]
        return agree(tasks, sizes, test.manifest.task if test else None)
    raise_all(f"{n} {each}." for n, task in tasks.items() for each in differences(task, before))
    return before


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
        with StreamGrid(flower, StreamServer(site.stream_address, *keys)) as grid:
            yield grid
    elif name == "stream":
        raise InputError("The stream grid needs a coordinator that `fedsift provision` made.")
    else:
        log.info("Grid: flower, which takes seconds for each round trip.")
        yield flower
