"""Driving a launched run over a grid: train, score and commit, round after round."""

import time
from contextlib import ExitStack

import numpy as np
from flwr.serverapp import Grid

from fed_protocol.messages import encoded_bytes
from fed_protocol.opening import opening_plan
from fed_protocol.run_format import RoundMetrics, RunConfig, Summary
from fedsift_base.errors import InputError, ResumableError, RunError
from fedsift_base.events import ClientAbsent, Fallback, RoundFinished, emit, log
from noisy_learning.arrays import PARAMETERS, Arrays, distance
from noisy_learning.methods.helpers.reports import FALLBACK
from noisy_learning.privacy.accounting import Release
from noisy_learning.training.devices import strict_float32, torch_threads
from server_app.clients.handshake import ClientManager, SceneClients
from server_app.runner import privacy
from server_app.runner.advice import describe_scores, warn_of_poor_training
from server_app.runner.finishing import finish
from server_app.runner.launch import Launch
from server_app.runner.local_grid import open_local_grid, worker_count
from server_app.runner.preflight import Plan
from server_app.runner.scoring import Scorer
from server_app.storage.tensorboard import check_tensorboard, open_tensorboard
from strategies.engine.base import Traffic
from strategies.engine.loop import Availability, open_round, play_round
from strategies.engine.protection import BudgetSpentError
from strategies.engine.round import GROUP, Checkpoint
from strategies.engine.secure_sums import GroupTooSmallError

REPLAYS = 3  # of one round, in a deployment


def run_on_local_grid(launch: Launch) -> Summary:
    log.info("Grid: local, with %d worker(s).", worker_count(launch.plan))
    with open_local_grid(launch.plan) as grid:
        return run_on_grid(launch, grid)


def run_on_grid(launch: Launch, grid: Grid, manager: ClientManager | None = None) -> Summary:
    plan, folder, checkpoint = launch.plan, launch.folder, launch.checkpoint
    job, sizes, manager = plan.job, launch.config.sizes, manager or SceneClients(grid)
    check_tensorboard(plan)
    with torch_threads(job.settings.threads), ExitStack() as stack:
        stack.enter_context(strict_float32(job.settings.precision, plan.network.device))
        if not launch.is_new:  # before any client drops state that another run may be using
            stack.enter_context(folder.locked())
            checkpoint = folder.last_checkpoint()
        available = manager.available(plan, checkpoint)
        config = _with_budget(launch, available)
        a_round = _announce(plan, grid, available, checkpoint)
        _embed_scene(plan)
        scorer = Scorer(plan, grid, available.clients)
        if launch.is_new:
            stack.enter_context(folder.created(config, checkpoint, plan.network.frozen()))
        else:
            folder.reopen(config, checkpoint.round)
            log.info("Resuming after round %d.", checkpoint.round)
        show = stack.enter_context(open_tensorboard(plan, folder.path, checkpoint.round))
        silent: set[str] = set()  # they would only be waited for again
        replays = REPLAYS
        while checkpoint.round < job.settings.rounds:
            try:
                if plan.federation.scene is None and available.sizes != sizes:
                    folder.note_sizes(sizes := dict(available.sizes))
                line, after, lost = _round(plan, grid, available, scorer, checkpoint)
                folder.commit(line, after)
            except BudgetSpentError as error:
                if not checkpoint.round:
                    raise RunError(f"{error} Its first round was lost. Start a new run.") from error
                log.warning("%s It ends after round %d.", error, checkpoint.round)
                break
            except RunError as error:
                if replays and (again := _regathered(error, manager, plan, checkpoint)):
                    available, replays = again, replays - 1
                    continue
                kept = f"{checkpoint.round} round(s) are kept: `fedsift resume {folder.path}`."
                raise ResumableError(f"{error}\n{kept}") from error
            checkpoint, silent, replays = after, {*lost, *line.unscored}, REPLAYS
            show(line)
            facts = line.model_dump(include={"round", "accuracy", "seconds"})
            emit(RoundFinished(rounds=job.settings.rounds, clients=len(line.clients), **facts))
            if checkpoint.round < job.settings.rounds:
                before, available = available, manager.available(plan, checkpoint, lost)
                _report_changes(before, available, lost)
        left = [c for c in available.clients if c.name not in silent]
        summary = finish(launch, grid, manager, scorer, checkpoint, left)
    warn_of_poor_training(plan, summary, list(available.sizes.values()), a_round)
    if line_of_scores := describe_scores(summary):
        log.info("%s", line_of_scores)
    log.info("Finished with accuracy %.2f%%. The run is in %s", 100 * summary.accuracy, folder.path)
    return summary


def _with_budget(launch: Launch, available: Availability) -> RunConfig:
    """Divide a new run's budget, or take up that of a resumed one."""
    plan, config = launch.plan, launch.config
    settings, protection = plan.job.settings, plan.strategy.protection
    if not (settings.epsilon and available.clients):
        return config
    protection.plan = {name: Release(*each) for name, each in config.releases.items()}
    if launch.is_new:
        has_test = plan.federation.test is not None
        protection.plan = privacy.planned(plan.strategy, available.clients, has_test=has_test)
    protection.opening = opening_plan(settings.epsilon, settings.delta, plan.job.task).keys()
    protection.note_spent(available.clients)
    return config.model_copy(update={"releases": protection.plan})


def _regathered(
    error: RunError, manager: ClientManager, plan: Plan, last: Checkpoint
) -> Availability | None:
    """Who is there now, if a secure sum lacked a client that has come back."""
    if not isinstance(error, GroupTooSmallError) or not (now := manager.regathered(plan, last)):
        return None
    if not (back := [client.name for client in now.clients if client.name in error.absent]):
        return None
    log.info("Playing round %d again, with %s.", last.round + 1, ", ".join(back))
    return now


def _embed_scene(plan: Plan) -> None:
    """Fill the cache from here, with all cores and a progress bar, before any client needs it."""
    if not (plan.backbone and plan.federation.scene):
        return
    for number, shard in enumerate(plan.scene.clients, 1):
        log.info("Embedding %s (%d of %d).", shard.manifest.name, number, len(plan.scene.clients))
        plan.embedded(shard)
        if holdout := shard.holdout():
            plan.embedded(holdout)


def _announce(plan: Plan, grid: Grid, available: Availability, checkpoint: Checkpoint) -> Traffic:
    settings, clients = plan.job.settings, available.clients
    excluded = {c.name: why for c in clients if (why := plan.strategy.why_excluded(c))}
    absent = {**excluded, **available.missing}
    fewest = max(settings.min_clients, settings.min_group if settings.secure_aggregation else 1)
    if len(clients) - len(excluded) < fewest:
        reasons = "; ".join(f"{name} {why}" for name, why in absent.items())
        hint = " Each decides that in its own config." if excluded else ""
        raise InputError(f"Too few clients can take part in {settings.strategy}: {reasons}.{hint}")
    log.info(
        "Training %s (%s parameters) with %s on %s: %d clients, %s samples, device %s.",
        *(settings.model, f"{len(plan.network.parameters):,}", settings.method),
        *(plan.job.task.dataset, len(clients), f"{sum(client.size for client in clients):,}"),
        plan.network.device,
    )
    if (spec := plan.job.backbone) and spec.cut:
        log.info("Backbone: %s, frozen but for its last %d block(s).", spec.name, spec.cut.blocks)
    elif spec:
        log.info("Backbone: %s, frozen, with %d features.", spec.name, spec.width)
    plan.strategy.summary()
    privacy.describe_privacy(settings)
    steps, trips, size = a_round = next_round(plan, grid, available, checkpoint)
    log.info(
        "A round: %s step(s), %s round trip(s) in a row and %s MB.",
        *(f"{steps:,}", f"{trips:,}", f"{size / 1e6:,.{2 if size < 1e7 else 0}f}"),
    )
    plan.warn()
    if checkpoint.saved is None and checkpoint.round and not any(c.facts.saved for c in clients):
        _warn_of_no_state(plan)
    for name, why in absent.items():
        emit(ClientAbsent(client=name, reason=why))
    return a_round


def _warn_of_no_state(plan: Plan) -> None:
    if plan.strategy.method.overrides("prepare") or plan.strategy.method.overrides("summarise"):
        log.warning(
            "No client holds state of this run, and its checkpoint does not say whether any "
            "should. If checkpoint/clients was deleted, the weights will differ."
        )


def next_round(plan: Plan, grid: Grid, available: Availability, before: Checkpoint) -> Traffic:
    """What the round after `before` will cost."""
    strategy = plan.strategy
    coming = open_round(strategy, grid, available, before)
    steps, trips, size = strategy.traffic(coming, before.weights)
    if plan.job.matrices:  # masked replies, of twice the size, stay as they are
        share = plan.job.codec().size / before.weights[PARAMETERS].nbytes
        size = round(size * ((2 + share) / 3 if plan.job.settings.secure_aggregation else share))
    hooks = ("prepare", "summarise") if strategy.stepwise else ()
    sent = [len(coming.clients) for hook in hooks if strategy.method.overrides(hook)]
    if plan.federation.test is None:
        sent.append(sum(client.facts.holdout > 0 for client in available.clients))
    return Traffic(steps, trips + len(sent), size + sum(sent) * encoded_bytes(before.weights))


def _report_changes(before: Availability, now: Availability, lost: list[str]) -> None:
    for name, why in now.missing.items():
        if name not in before.missing and name not in lost:
            emit(ClientAbsent(client=name, reason=why))
    for client in now.clients:
        if client.name in before.missing:
            log.info("%s has joined.", client.name)


def _round(
    plan: Plan, grid: Grid, available: Availability, scorer: Scorer, before: Checkpoint
) -> tuple[RoundMetrics, Checkpoint, list[str]]:
    """Return the round's line, the checkpoint after it, and who was lost in it."""
    start = time.perf_counter()
    after, played = play_round(plan.strategy, grid, available, before)
    if not all(np.isfinite(array).all() for array in after.weights.values()):
        raise RunError(f"The model overflowed in round {after.round}. Lower --lr.")
    away = {**available.missing, **{name: played.absent[name] for name in played.lost}}
    score = scorer.score(after, before, available.clients, away)
    names = [client.name for client in played.present]
    arrays = {name: played.summaries.get(name, {}) for name in (*names, GROUP)}
    arrays["server"] = after.memory | {name: np.array(n) for name, n in played.reports.items()}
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
    if fell_back := [who for who, numbers in line.reports.items() if numbers.get(FALLBACK)]:
        emit(Fallback(round=after.round, parties=fell_back))
    return line, after, played.lost


def _single_numbers(arrays: Arrays) -> dict[str, float]:
    return {name: float(a) for name, a in arrays.items() if np.ndim(a) == 0 and np.isfinite(a)}
