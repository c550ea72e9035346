"""The ServerApp that `flwr run` starts."""

import logging
import os
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fed_protocol.messages import NodeFacts
from fed_protocol.run_format import RunConfig
from fed_protocol.settings import Settings
from fedsift_base.errors import InputError, RunError
from fedsift_base.events import log
from fedsift_base.files import locked
from server_app.clients.handshake import ask_a_node, wrong_node_count
from server_app.clients.site import RUNNING_LOCK, Site
from server_app.relay import RELAY_VARIABLE, relaying

# This imports the ClientApp too. Doing so later would race the simulation's own loader.
from server_app.runner.coordinator import run_on_grid, run_on_local_grid
from server_app.runner.deployed import run_deployed
from server_app.runner.launch import Launch, new_launch, resumed_launch

RESUME = "resume"
LOCK_SECONDS = 10

FOR_DIGITS = {"batch-size": 16}  # its shards are too small for batches of 128

app = ServerApp()
_held = ExitStack()  # until the process ends, which is how `fedsift run` sees it end


@app.main()
def main(grid: Grid, context: Context) -> None:
    log.handlers, log.propagate = [logging.StreamHandler(sys.stdout)], False
    log.setLevel(logging.INFO)
    try:
        with relaying() if Site.here() or RELAY_VARIABLE in os.environ else nullcontext():
            _serve(grid, context)
    except (InputError, RunError) as error:
        raise error from None


def _serve(grid: Grid, context: Context) -> None:
    # Flower fills in every declared key, but a method's defaults must yield only to real choices.
    defaults = Settings().model_dump() | {RESUME: ""}
    given = {
        key: value
        for key, value in context.run_config.items()
        if key in grid.run.override_config or value != defaults.get(key)
    }
    resume = str(given.pop(RESUME, ""))
    settings = Settings.parse(given)
    if site := Site.here():
        busy = "Another run is still going on this coordinator."
        _held.enter_context(locked(site.runs / RUNNING_LOCK, busy, LOCK_SECONDS))
        run_deployed(grid, given, resume, site)
        return
    node = ask_a_node(grid, settings.timeout)
    scene = RunConfig.read(Path(resume)).settings["scene"] if resume else settings.scene
    if node.has_shard and not scene:
        run_deployed(grid, given if resume else _with_folders(settings, node).given(), resume, None)
        return
    on = "superlink" if node.has_shard else "simulation"
    if resume:
        launch = resumed_launch(Path(resume), given, on)
    else:
        launch = new_launch(_with_folders(settings, node), on)

    clients = len(launch.plan.scene.clients)
    if node.partitions not in (None, clients):
        raise wrong_node_count(clients, node.partitions or 0)
    if _grid_name(launch, node) == "local":
        run_on_local_grid(launch)
    else:
        log.info("Grid: flower.")
        run_on_grid(launch, grid)


def _with_folders(settings: Settings, node: NodeFacts) -> Settings:
    """Let a plain `flwr run .` work: digits, split over however many nodes there are."""
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() // 10**6 % 1000:03d}"
    if not settings.scene and node.partitions:
        scene = Path("scenes", f"digits-{stamp}").resolve()
        _build_digits(scene, node.partitions)
        log.info("No scene was given, so digits was split over the nodes in %s", scene)
        settings = Settings.parse({**FOR_DIGITS, **settings.given(), "scene": scene})
    return settings if settings.out else settings.changed({"out": Path("runs", stamp)})


def _build_digits(scene: Path, clients: int) -> None:
    """The bundle holds no data sets, so the installed fedsift builds the scene."""
    bundle = Path(__file__).resolve().parent.parent  # which Flower has put on PYTHONPATH
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join(entry for entry in entries if Path(entry).resolve() != bundle)
    command = ["-m", "fedsift", "build", "digits", f"--clients={clients}", f"--out={scene}"]
    built = subprocess.run(
        [sys.executable, *command],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    if built.returncode:
        raise InputError(
            "No scene was given, and `fedsift build digits` failed. Install fedsift beside "
            f"Flower, or set scene in --run-config.\n{built.stderr.strip()}"
        )


def _grid_name(launch: Launch, node: NodeFacts) -> str:
    job = launch.plan.job
    if job.settings.grid == "local" and node.has_shard:
        raise InputError("The local grid cannot reach nodes that hold their own shards.")
    if job.settings.grid == "stream":
        raise InputError("The stream grid needs a coordinator that `fedsift provision` made.")
    return "flower" if node.has_shard else job.simulation_grid()
