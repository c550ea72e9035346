"""The task's statistics, when the server may not see any one client's."""

from collections.abc import Mapping, Sequence

import numpy as np
from flwr.serverapp import Grid
from numpy.typing import NDArray

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.opening import (
    Histograms,
    Statistics,
    column_histograms,
    noised_size,
    numeric_columns,
    opening_plan,
    size_release,
)
from fed_protocol.settings import Settings
from fed_protocol.transforms.noise import summed_deviation
from fedsift_base.errors import InputError, RunError
from fedsift_base.events import log
from noisy_data.schema.agreement import blank, shareable
from noisy_data.schema.columns import CATEGORY, NUMBER
from noisy_data.schema.input_types.base import Moments
from noisy_data.schema.names import listed
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Shard
from noisy_learning.privacy import columns
from noisy_learning.privacy.noise import gaussian
from strategies.engine.protection import Protection
from strategies.engine.round import Checkpoint, Round


def from_clients(
    grid: Grid,
    clients: Sequence[m.Client],
    settings: Settings,
    run_id: str,
    task: Task,
    test: Shard | None,
) -> Task:
    """Fill in the `task` that the clients' blank ones agree on."""
    if settings.epsilon:
        task = _with_public_categories(task, test)
    count = len(task.input_type.statistics(task, 1))
    if settings.backbone or not (numeric_columns(task) if settings.epsilon else count):
        return task
    job = Job(run_id=run_id, launch_id="", settings=settings, task=task, horizon=1, stepwise=False)
    protection, before = Protection(job), Checkpoint(0, {}, {}, {})
    opening = Round(job, None, grid, before, clients, {}, {}, protection)
    try:
        if not settings.epsilon:
            reply = opening.total(Statistics(), Statistics.Request(count))
            return task.input_type.with_statistics(Statistics.pooled(reply.totals))
        protection.plan = opening_plan(settings.epsilon, settings.delta, task)
        reply = opening.total(Histograms(), Histograms.Request(len(numeric_columns(task))))
    except RunError as error:  # there is no run yet
        raise InputError(str(error)) from error
    if reply is None:
        reasons = "; ".join(f"{name} {why}" for name, why in opening.absent.items())
        raise InputError(f"No client sent its column statistics: {reasons}.")
    return _with_noised_columns(task, reply.totals["counts"], opening.noise)


def from_shards(
    shards: Sequence[Shard], settings: Settings, task: Task, test: Shard | None
) -> Task:
    """What a private deployment of these shards would learn, so that a model has its guarantee."""
    if not (test or blank(task, strictly=True).classes):
        log.warning(
            "The class names come from the clients' labels, and --epsilon does not cover them. "
            "Import with --classes."
        )
    task = _with_public_categories(task.input_type.blank(strictly=True), test)
    if not (release := opening_plan(settings.epsilon, settings.delta, task).get(Histograms.name)):
        return task
    masked = settings.secure_aggregation
    deviation = summed_deviation(release.noise_multiplier, len(shards), masked=masked)
    exact = np.sum([column_histograms(shard, task) for shard in shards], axis=0)
    return _with_noised_columns(task, exact + gaussian(exact.shape, deviation), deviation)


def noised_sizes(shards: Sequence[Shard], settings: Settings) -> Mapping[str, int]:
    release = size_release(settings.epsilon, settings.delta)
    return {shard.manifest.name: noised_size(shard.manifest.size, release) for shard in shards}


def _with_public_categories(task: Task, test: Shard | None) -> Task:
    """A category's name may stand for one person, so only those of the test shard are used."""
    if test and task.columns:
        public = shareable(test, 1).input_type.blank()
        return Task.of_table(task.classes, public.columns, task.fixed_classes)
    if names := [column.name for column in task.columns if column.kind == CATEGORY]:
        log.warning(
            "Under --epsilon no client tells its categories, so the model ignores the column(s) "
            "%s. Add a test shard, whose categories count as public.",
            listed(names),
        )
    return task


def _with_noised_columns(task: Task, counts: NDArray[np.float64], deviation: float) -> Task:
    found = zip(*columns.moments(counts, deviation), strict=True)
    pooled = [Moments(column.count, 0.0, 0.0) for column in task.columns]
    for place, (count, mean, std) in zip(numeric_columns(task), found, strict=True):
        pooled[place] = Moments(round(count), float(mean), float(std))
    task = task.input_type.with_statistics(pooled)
    if names := [each.name for each in task.columns if each.kind == NUMBER and not each.count]:
        log.warning(
            "The noise hides the scale of the column(s) %s, so the model ignores their values. "
            "That takes more rows, or a larger --epsilon.",
            listed(names),
        )
    return task
