"""Start `flwr run`, relay its progress, and find out how it really ended."""

import json
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import tomli_w
import torch

from fedsift.simulation.bundle import write_app
from fedsift.simulation.superlink import SuperLink, simulation_superlink
from fedsift_base.errors import RunError
from fedsift_base.events import log
from fedsift_base.registry import refuse_hidden_packages
from server_app.relay import Relay
from server_app.runner.local_grid import WORKERS_A_GPU, cores, names_its_gpu
from server_app.runner.preflight import Plan

COMPLETED = "finished:completed"
STATUS_SECONDS = 60
# Flower sends a GPU's share as a float32 and fits int(1 / share) workers, so 1/3 would fit two.
GPU_PARTS = 2**13  # a float32 holds multiples of 1 / this exactly
# Otherwise Ray shows a worker only the GPU that it gave it, as number 0.
KEEP_GPU_NUMBERS = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


def run_in_simulation(plan: Plan, run_config: dict[str, Any]) -> None:
    refuse_hidden_packages(Path.cwd())  # Ray puts it first on its workers' path
    log.info("Starting Flower's simulation on Ray.")
    with tempfile.TemporaryDirectory(prefix="fedsift-", ignore_cleanup_errors=True) as scratch:
        app, settings_file = Path(scratch, "fedsift"), Path(scratch, "settings.toml")
        write_app(app)
        settings_file.write_text(tomli_w.dumps(run_config), encoding="utf-8")
        variables = KEEP_GPU_NUMBERS if names_its_gpu(plan) else {}
        with simulation_superlink(Path(scratch, "home"), variables=variables) as superlink:
            flwr_run(superlink, app, str(settings_file), _federation_config(plan))


def flwr_run(superlink: SuperLink, app: Path, run_config: str, federation_config: str) -> None:
    """Raise RunError unless the run completed: `flwr run` itself exits 0 either way."""
    options = {"--run-config": run_config, "--federation-config": federation_config}
    flags = [word for pair in options.items() if pair[1] for word in pair]
    relay = Relay()
    with superlink.flwr("run", app, *flags, "--stream") as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                relay.take(line)
        except BaseException:
            process.kill()
            raise
    status = _final_status(superlink) if process.returncode == 0 else "not started"
    if status != COMPLETED:
        raise RunError(relay.cause(f"Flower's run is {status}:"))


def _final_status(superlink: SuperLink) -> str:
    deadline = time.monotonic() + STATUS_SECONDS
    while True:
        output = superlink.flwr("ls", "--format", "json").communicate()[0]
        try:
            runs = json.loads(output[output.index("{") :])["runs"]
            status = str(max(runs, key=lambda run: run["pending-at"])["status"])
        except (ValueError, KeyError):
            return "lost"
        if status.startswith("finished") or time.monotonic() > deadline:
            return status


def _federation_config(plan: Plan) -> str:
    settings, clients = plan.job.settings, len(plan.scene.clients)
    workers = min(clients, settings.workers or max(1, cores() // settings.threads))
    if plan.job.simulation_grid() == "local":
        workers = 1  # Ray answers only the first question
    config: dict[str, float] = {
        "num-supernodes": clients,
        "client-resources-num-cpus": settings.threads,
    }
    if plan.network.device.type == "cuda":
        gpus = 1 if names_its_gpu(plan) else torch.cuda.device_count()
        workers = workers if settings.workers else min(workers, WORKERS_A_GPU * gpus)
        if not names_its_gpu(plan):
            config["client-resources-num-gpus"] = GPU_PARTS // math.ceil(workers / gpus) / GPU_PARTS
    config["init-args-num-cpus"] = workers * settings.threads
    return " ".join(f"{key}={value}" for key, value in config.items())
