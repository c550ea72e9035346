"""Driving a launched run over a grid: train, score and commit, round after round."""

import logging
import math
import time
from collections.abc import Sequence

import numpy as np
from flwr.serverapp import Grid

from fed_protocol.messages import Client
from noisy_data.errors import InputError, RunError
from noisy_learning.arrays import Arrays, distance
from noisy_learning.devices import torch_threads
from noisy_learning.samples import Samples
from server_app.handshake import meet_clients
from server_app.launch import Launch
from server_app.local_grid import open_local_grid, worker_count
from server_app.preflight import Plan
from server_app.records import RoundMetrics, Summary
from strategies.loop import Checkpoint, play_round

log = logging.getLogger("fedsift")


def run_on_local_grid(launch: Launch) -> Summary:
    log.info("Grid: local, with %d worker(s).", worker_count(launch.plan))
    with open_local_grid(launch.plan) as grid:
        return run_on_grid(launch, grid)


def run_on_grid(launch: Launch, grid: Grid) -> Summary:
    plan, folder, checkpoint = launch.plan, launch.folder, launch.checkpoint
    job = plan.job
    clients = meet_clients(grid, job, len(plan.scene.clients), checkpoint.round)
    _announce(plan, clients)
    test = Samples(plan.scene.test, job.task, job.augmentation(), plan.network.device)
    if launch.is_new:
        folder.create(launch.config, checkpoint)
    with folder.locked(), torch_threads(job.settings.threads):
        if not launch.is_new:
            folder.reopen(launch.config, checkpoint.round)
            log.info("Resuming after round %d.", checkpoint.round)
        while checkpoint.round < job.settings.rounds:
            try:
                line, after = _round(plan, grid, clients, test, checkpoint)
                folder.commit(line, after)
            except RunError as error:
                kept = f"{checkpoint.round} round(s) are kept: `fedsift resume {folder.path}`."
                raise RunError(f"{error}\n{kept}") from error
            checkpoint = after
            log.info(
                "Round %d/%d: accuracy %.2f%%, %d client(s), %.1f s",
                *(line.round, job.settings.rounds, 100 * line.accuracy),
                *(len(line.clients), line.seconds),
            )
        plan.network.load(plan.strategy.update.result(checkpoint.weights, checkpoint.carried))
        summary = folder.finish(plan.network.named_weights(), checkpoint.round)
    log.info("Finished with accuracy %.2f%%. The run is in %s", 100 * summary.accuracy, folder.path)
    return summary


def _announce(plan: Plan, clients: Sequence[Client]) -> None:
    settings = plan.job.settings
    excuses = {client.name: why for client in clients if (why := plan.strategy.excuse(client))}
    if len(clients) - len(excuses) < settings.min_clients:
        raise InputError(
            f"Too few clients can take part in {settings.strategy}: "
            + "; ".join(f"{name} {why}" for name, why in excuses.items())
            + ". Each sets allow-gradients and min-chunk in its node config."
        )
    log.info(
        "Training %s (%s parameters) with %s on %s: %d clients, %s samples, device %s.",
        *(settings.model, f"{len(plan.network.parameters):,}", settings.method),
        *(plan.job.task.dataset, len(clients), f"{sum(client.size for client in clients):,}"),
        plan.network.device,
    )
    plan.strategy.summary()
    plan.warn()
    for name, why in excuses.items():
        log.warning("%s sits out: it %s.", name, why)


def _round(
    plan: Plan, grid: Grid, clients: Sequence[Client], test: Samples, before: Checkpoint
) -> tuple[RoundMetrics, Checkpoint]:
    start = time.perf_counter()
    after, played = play_round(plan.strategy, grid, clients, before)
    if not all(np.isfinite(array).all() for array in after.weights.values()):
        raise RunError(f"The model overflowed in round {after.round}. Lower --lr.")
    plan.network.load(plan.strategy.update.result(after.weights, after.carried))
    accuracy, loss = test.score(plan.network.module)
    names = [client.name for client in played.present]
    arrays = {name: played.summaries.get(name, {}) for name in names} | {"server": after.memory}
    line = RoundMetrics(
        round=after.round,
        accuracy=accuracy,
        loss=loss if math.isfinite(loss) else None,
        train_loss=played.train_loss,
        update_norm=distance(after.weights, before.weights),
        samples=played.samples,
        bytes=played.bytes,
        seconds=round(time.perf_counter() - start, 4),
        clients=names,
        absent=played.absent,
        reports={who: numbers for who, own in arrays.items() if (numbers := _single_numbers(own))},
    )
    return line, after


def _single_numbers(arrays: Arrays) -> dict[str, float]:
    return {name: float(a) for name, a in arrays.items() if np.ndim(a) == 0 and np.isfinite(a)}
