"""The ServerApp that `flwr run` starts."""

import logging
import sys
import time
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fed_protocol.messages import NodeFacts
from fed_protocol.settings import Settings
from noisy_data.build import Recipe, build_scene
from noisy_data.errors import InputError, RunError

# This imports the ClientApp too. Doing so later would race the simulation's own loader.
from server_app.coordinator import run_on_grid, run_on_local_grid
from server_app.handshake import ask_a_node, wrong_node_count
from server_app.launch import Launch, new_launch, resumed_launch

RESUME = "resume"
MARK = "[fedsift]"  # `fedsift run` picks our lines out of Flower's by this

log = logging.getLogger("fedsift")
app = ServerApp()


class _MarkedLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in record.getMessage().splitlines():
            sys.stdout.write(f"{MARK} {record.levelname} {line}\n")
        sys.stdout.flush()


@app.main()
def main(grid: Grid, context: Context) -> None:
    log.handlers, log.propagate = [_MarkedLines()], False
    log.setLevel(logging.INFO)
    try:
        _serve(grid, context)
    except (InputError, RunError) as error:
        log.error("%s", error)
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
    node = ask_a_node(grid, settings.timeout)
    on = "superlink" if node.has_own_shard else "simulation"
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
        build_scene("digits", Recipe.parse(clients=node.partitions), scene)
        log.info("No scene was given, so digits was split over the nodes in %s", scene)
        settings = settings.changed({"scene": scene})
    return settings if settings.out else settings.changed({"out": Path("runs", stamp)})


def _grid_name(launch: Launch, node: NodeFacts) -> str:
    job = launch.plan.job
    if job.settings.grid == "local" and node.has_own_shard:
        raise InputError("The local grid cannot reach nodes that hold their own shards.")
    if job.settings.grid != "auto":
        return job.settings.grid
    # Flower's simulation takes at least 100 ms a step.
    return "local" if job.stepwise and not node.has_own_shard else "flower"
