"""Telling a user that a finished run cannot be good, and what to change."""

import math
from collections.abc import Sequence

from fedsift_base.events import log
from noisy_learning.metrics.scores import Scores
from server_app.runner.preflight import Plan
from strategies.engine.base import Traffic

NEAR_CHANCE = 0.1  # of the way from guessing to 100%
FEW_STEPS = 50
USEFUL_AUROC = 0.7


def warn_of_poor_training(
    plan: Plan, scores: Scores, sizes: Sequence[int], a_round: Traffic
) -> None:
    job, settings = plan.job, plan.job.settings
    chance, steps = 1 / len(job.task.classes), a_round.steps * settings.rounds
    if not job.stepwise:  # the steps that follow one another, at a client of the mean size
        steps *= settings.local_epochs * math.ceil(sum(sizes) / len(sizes) / settings.batch_size)
    findings, fixes = [], []
    if plan.strategy.uses_optimizer and not job.probe and steps < FEW_STEPS:
        findings.append(f"The model took only about {steps} optimiser step(s) in a row.")
        smaller = "" if settings.epsilon else ", or lower --batch-size"  # noise drowns a small one
        fixes.append(f"Raise --rounds or --local-epochs{smaller}.")
    if useless := _why_useless(scores, chance):
        findings.append(useless)
        if len(job.task.classes) == 2 and (scores.auroc or 0) > USEFUL_AUROC:
            fixes.append("It does rank the samples: `predict --sensitivity` moves the threshold.")
        elif not plan.strategy.uses_optimizer:
            fixes.append("Check that the labels belong to the samples, or gather more samples.")
        elif not fixes:
            fixes.append("Change --lr or, if the clients' classes differ, use --strategy chunked.")
    if job.model_task.input_type.takes_backbone:
        fixes.append("For photos, pass --backbone auto.")
    elif plan.strategy.uses_optimizer and not job.probe:
        fixes.append("--model linear --strategy lbfgs needs no tuning.")
    elif job.backbone:
        fixes.append("A --backbone that was trained on data like yours may do better.")
    if findings:
        log.warning("%s", " ".join(findings + fixes))


def _why_useless(scores: Scores, chance: float) -> str | None:
    accuracy, majority = scores.accuracy, scores.majority_accuracy
    if accuracy < chance + NEAR_CHANCE * (1 - chance):
        return f"An accuracy of {accuracy:.1%} is near chance, which is {chance:.1%}."
    if majority and accuracy <= majority + NEAR_CHANCE * (1 - majority):
        return (
            f"The majority class does about as well: always answering {scores.majority_class!r} "
            f"gives {majority:.1%}, and the model {accuracy:.1%}. Its balanced accuracy is "
            f"{scores.balanced_accuracy:.1%}."
        )
    return None


def describe_scores(scores: Scores) -> str:
    if scores.balanced_accuracy is None:
        return ""
    auroc = "" if scores.auroc is None else f", AUROC {scores.auroc:.3f}"
    return (
        f"Balanced accuracy {scores.balanced_accuracy:.2%}{auroc}, "
        f"calibration error {scores.calibration_error:.3f}."
    )
