"""Setting up the local grid for a run: how many workers, and on which GPUs."""

import os

import torch

from client_app.app import APP_PATH, app
from fed_protocol.transport.local import LocalGrid, NodeConfig
from fed_protocol.transport.workers import InProcess, Runner, WorkerPool
from server_app.runner.preflight import Plan
from strategies.engine.loop import clients_a_round

# A worker takes seconds to start, which a run of less work than this never earns back.
WORK_FOR_WORKERS = 4e9  # samples x parameters, over the whole run
# Below this a chunk costs less than its trip to a worker.
CHUNK_WORK_FOR_WORKERS = 1e7
WORKERS_A_GPU = 2


def open_local_grid(plan: Plan) -> LocalGrid:
    clients, workers = len(plan.scene.clients), worker_count(plan)
    nodes: list[NodeConfig] = [
        {"partition-id": index, "num-partitions": clients} for index in range(clients)
    ]
    runner: Runner = InProcess(app)
    if workers > 1:
        gpus = _gpus(plan)
        pinned = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] or [{}]
        runner = WorkerPool(APP_PATH, [pinned[index % len(pinned)] for index in range(workers)])
    return LocalGrid(runner, nodes)


def worker_count(plan: Plan) -> int:
    settings, clients = plan.job.settings, len(plan.scene.clients)
    sampled = clients_a_round(clients, settings.fraction)
    useful = min(sampled, plan.strategy.most_at_once() or clients)
    if settings.workers:
        return min(settings.workers, useful)
    parameters = len(plan.network.parameters)
    samples = sum(shard.manifest.size for shard in plan.scene.clients) * settings.fraction
    if samples * settings.rounds * settings.local_epochs * parameters < WORK_FOR_WORKERS:
        return 1
    on_gpu = plan.network.device.type == "cuda"
    chunk_work = settings.batch_size / settings.window * parameters
    if plan.job.stepwise and (on_gpu or chunk_work < CHUNK_WORK_FOR_WORKERS):
        return 1
    room = max(1, cores() // settings.threads)
    return min(useful, room, WORKERS_A_GPU * max(1, len(_gpus(plan))) if on_gpu else room)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def names_its_gpu(plan: Plan) -> bool:
    return ":" in plan.job.settings.device


def _gpus(plan: Plan) -> list[str]:
    """The GPUs to spread workers over. A device that was given by number is left alone."""
    if plan.network.device.type != "cuda" or names_its_gpu(plan):
        return []
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]
