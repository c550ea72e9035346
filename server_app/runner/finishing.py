"""After the last round: calibrate and score the final model, and write what the run leaves."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.operations import Operation
from fed_protocol.results import write_results
from fed_protocol.run_format import Calibration, Privacy, Summary, own_model_folder
from fedsift_base.errors import RunError
from fedsift_base.events import log
from fedsift_base.files import write_errors
from noisy_learning.arrays import Arrays
from noisy_learning.linear.record import labels_of
from server_app.clients.handshake import ClientManager
from server_app.runner.calibrating import calibrate
from server_app.runner.final_scores import FinalScores, Predictor
from server_app.runner.launch import Launch
from server_app.runner.preflight import Plan
from server_app.runner.scoring import Scorer
from strategies.engine.base import FinalModel
from strategies.engine.round import Checkpoint, Round
from strategies.engine.secure_sums import GroupTooSmallError


def finish(
    launch: Launch,
    grid: Grid,
    manager: ClientManager,
    scorer: Scorer,
    last: Checkpoint,
    clients: Sequence[m.Client],
) -> Summary:
    """`clients` are those who can still be asked."""
    plan, folder, absent = launch.plan, launch.folder, dict[str, str]()
    classes, settings = plan.job.task.classes, plan.job.settings
    protection = plan.strategy.protection

    def total(operation: Operation, request: Any, among: Sequence[m.Client]) -> Arrays | None:
        asked = [client for client in among if not operation.is_among(client.facts.refuses)]
        before = replace(last, round=last.round - 1)  # these exchanges count as the last round's
        closing = Round(plan.job, None, grid, before, asked, absent, {}, protection)
        if settings.epsilon or not closing.present:  # the budget went on training
            return None
        try:
            reply = closing.total(operation, request)
        except GroupTooSmallError as error:
            log.warning("The model goes without `%s`. %s", operation.name, error)
            return None
        return reply.totals if reply else None

    model, own = plan.strategy.final_model(last.weights, last.carried), {}
    if own_models := plan.strategy.own_models(last.carried):
        for client in sorted(clients, key=lambda each: each.size):  # the largest's is the run's
            model, place = own_models[client.name], own_model_folder(folder.path, client.name)
            calibration = calibrate(model, classes, [client], total)
            own[client.name] = Predictor(model.weights, calibration.temperature)
            strategy = "lbfgs" if model.audit else "weighted-fedavg"
            with write_errors(place, RunError):
                place.mkdir(parents=True, exist_ok=True)
                launch.config.for_own_model(client.name, strategy).write(place)
            _write(plan, place, model, calibration)
    else:
        calibration = calibrate(model, classes, clients, total)
    shared = Predictor(model.weights, calibration.temperature)
    scores, per_client = FinalScores(plan, scorer, clients).of(shared, own, total)
    if scorer.noise:
        log.warning("The clients' score is noised, by about %.1f points.", 100 * scorer.noise)
    elif scores is None:
        log.warning("No client sent its counts, so the summary has no score but accuracy.")
    _write(plan, folder.path, model, calibration)
    fields = dict(scores or ()) | {"per_client": per_client}
    if settings.epsilon:
        fields["privacy"] = spent = Privacy(epsilon=protection.epsilon(), delta=settings.delta)
        log.info("Privacy spent: epsilon %.3g at delta %g.", spent.epsilon, spent.delta)
    summary = folder.finish(last.round, scorer.evaluated_on, fields)
    manager.finish(plan, last, model, calibration)
    return summary


def _write(plan: Plan, folder: Path, model: FinalModel, calibration: Calibration) -> None:
    audit = dict(model.audit)
    for shard in plan.federation.shards:
        audit |= labels_of(model.audit, shard.manifest.name, shard, plan.job.task)
    plan.network.load(model.weights)
    with write_errors(folder, RunError):
        write_results(folder, plan.job, plan.network.named_weights(), audit, calibration)
