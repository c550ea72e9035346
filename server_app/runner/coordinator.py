"""Driving a launched run over a grid: train, score and commit, round after round."""

import logging
import time
from contextlib import ExitStack

import numpy as np
from flwr.serverapp import Grid

from fed_protocol.run_format import RoundMetrics, Summary
from fedsift_base.errors import InputError, ResumableError, RunError
from fedsift_base.events import RoundFinished, emit
from noisy_learning.arrays import Arrays, distance
from noisy_learning.training.devices import torch_threads
from server_app.clients.handshake import Roll, SceneRoll
from server_app.runner.launch import Launch
from server_app.runner.local_grid import open_local_grid, worker_count
from server_app.runner.preflight import Plan
from server_app.runner.scoring import Scorer
from server_app.runner.traffic import next_round
from server_app.storage.tensorboard import check_board, open_board
from strategies.engine.loop import Checkpoint, Turnout, play_round

log = logging.getLogger("fedsift")


def run_on_local_grid(launch: Launch) -> Summary:
    log.info("Grid: local, with %d worker(s).", worker_count(launch.plan))
    with open_local_grid(launch.plan) as grid:
        return run_on_grid(launch, grid)


def run_on_grid(launch: Launch, grid: Grid, roll: Roll | None = None) -> Summary:
    plan, folder, checkpoint = launch.plan, launch.folder, launch.checkpoint
    job, sizes = plan.job, launch.config.sizes
    check_board(plan)
    roll = roll or SceneRoll(grid, plan.federation.clients)
    turnout = roll.call(job, checkpoint.round)
    _announce(plan, turnout, checkpoint)
    scorer = Scorer(plan, grid)
    if launch.is_new:
        folder.create(launch.config, checkpoint)
    with folder.locked(), torch_threads(job.settings.threads), ExitStack() as stack:
        if not launch.is_new:
            folder.reopen(launch.config, checkpoint.round)
            log.info("Resuming after round %d.", checkpoint.round)
        show = stack.enter_context(open_board(plan, folder.path, checkpoint.round))
        while checkpoint.round < job.settings.rounds:
            try:
                if plan.federation.scene is None and turnout.sizes != sizes:
                    folder.note_sizes(sizes := dict(turnout.sizes))
                line, after, lost = _round(plan, grid, turnout, scorer, checkpoint)
                folder.commit(line, after)
            except RunError as error:
                kept = f"{checkpoint.round} round(s) are kept: `fedsift resume {folder.path}`."
                raise ResumableError(f"{error}\n{kept}") from error
            checkpoint = after
            show(line)
            facts = line.model_dump(include={"round", "accuracy", "seconds"})
            emit(RoundFinished(rounds=job.settings.rounds, clients=len(line.clients), **facts))
            if checkpoint.round < job.settings.rounds:
                before, turnout = turnout, roll.call(job, checkpoint.round, lost)
                _report_changes(before, turnout, lost)
        final = plan.strategy.update.result(checkpoint.weights, checkpoint.carried)
        plan.network.load(final)
        summary = folder.finish(plan.network.named_weights(), checkpoint.round, scorer.evaluated_on)
        roll.leave(job, checkpoint.round, final)
    log.info("Finished with accuracy %.2f%%. The run is in %s", 100 * summary.accuracy, folder.path)
    return summary


def _announce(plan: Plan, turnout: Turnout, checkpoint: Checkpoint) -> None:
    settings, clients = plan.job.settings, turnout.clients
    excuses = {client.name: why for client in clients if (why := plan.strategy.excuse(client))}
    if len(clients) - len(excuses) < settings.min_clients:
        reasons = "; ".join(f"{name} {why}" for name, why in {**excuses, **turnout.missing}.items())
        hint = " Each sets allow-gradients and min-chunk in its own config." if excuses else ""
        raise InputError(f"Too few clients can take part in {settings.strategy}: {reasons}.{hint}")
    log.info(
        "Training %s (%s parameters) with %s on %s: %d clients, %s samples, device %s.",
        *(settings.model, f"{len(plan.network.parameters):,}", settings.method),
        *(plan.job.task.dataset, len(clients), f"{sum(client.size for client in clients):,}"),
        plan.network.device,
    )
    plan.strategy.summary()
    log.info("A round: %s.", next_round(plan, turnout, checkpoint))
    plan.warn()
    for name, why in {**excuses, **turnout.missing}.items():
        log.warning("%s sits out: it %s.", name, why)


def _report_changes(before: Turnout, now: Turnout, lost: list[str]) -> None:
    for name, why in now.missing.items():
        if name not in before.missing and name not in lost:
            log.warning("%s sits out: it %s.", name, why)
    for client in now.clients:
        if client.name in before.missing:
            log.info("%s has joined.", client.name)


def _round(
    plan: Plan, grid: Grid, turnout: Turnout, scorer: Scorer, before: Checkpoint
) -> tuple[RoundMetrics, Checkpoint, list[str]]:
    """Return the round's line, the checkpoint after it, and who was lost in it."""
    start = time.perf_counter()
    after, played = play_round(plan.strategy, grid, turnout, before)
    if not all(np.isfinite(array).all() for array in after.weights.values()):
        raise RunError(f"The model overflowed in round {after.round}. Lower --lr.")
    away = {**turnout.missing, **{name: played.absent[name] for name in played.lost}}
    weights = plan.strategy.update.result(after.weights, after.carried)
    score = scorer.score(weights, after.round, turnout.clients, away)
    names = [client.name for client in played.present]
    arrays = {name: played.summaries.get(name, {}) for name in names} | {"server": after.memory}
    line = RoundMetrics(
        round=after.round,
        accuracy=score.accuracy,
        loss=score.loss,
        train_loss=played.train_loss,
        update_norm=distance(after.weights, before.weights),
        samples=played.samples,
        bytes=played.bytes + score.bytes,
        seconds=round(time.perf_counter() - start, 4),
        clients=names,
        absent=played.absent,
        unscored=score.unscored,
        reports={who: numbers for who, own in arrays.items() if (numbers := _single_numbers(own))},
    )
    return line, after, played.lost


def _single_numbers(arrays: Arrays) -> dict[str, float]:
    return {name: float(a) for name, a in arrays.items() if np.ndim(a) == 0 and np.isfinite(a)}
