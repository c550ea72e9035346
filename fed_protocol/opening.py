"""What clients tell before there is a model, when their own statistics must not be seen."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fed_protocol.local_client import LocalClient
from fed_protocol.operations import SHARD, Operation
from fed_protocol.score_operations import Totals
from fed_protocol.terms import Plan
from noisy_data.schema.columns import NUMBER
from noisy_data.schema.input_types.base import Moments
from noisy_data.schema.names import name_key
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Shard
from noisy_learning.arrays import Arrays
from noisy_learning.privacy import columns
from noisy_learning.privacy.accounting import Release, gaussian_multiplier
from noisy_learning.privacy.noise import gaussian

SIZE = "size"  # in a plan, beside the operations
SIZE_SHARE, HISTOGRAM_SHARE = 0.03, 0.3  # of a budget, in 1 / multiplier ** 2

# A column's squares may be of any magnitude, so they are summed as long numbers, digit by digit.
DIGIT_BITS, DIGITS, FRACTION_BITS = 20, 24, 200


class Statistics(Operation):
    name, summed = "statistics", True
    discloses = "For each channel or column of numbers, the count, sum and sum of squares"
    Reply = Totals

    @dataclass
    class Request:
        count: int

    def run(self, client: LocalClient, request: Request) -> Totals:
        own = client.job.task.input_type.statistics(
            client.shareable_task, client.shard.manifest.size
        )
        return Totals({"digits": np.array([_digits_of(each) for each in own])})

    def expected(self, request: Request) -> dict[str, Arrays]:
        return {"totals": {"digits": np.empty((request.count, 3, DIGITS))}}

    def unchanging(self, request: Request) -> str:
        return SHARD

    @staticmethod
    def pooled(totals: Arrays) -> list[Moments]:
        return [_moments_of(digits) for digits in totals["digits"]]


class Histograms(Operation):
    name, summed, noised = "column-histograms", True, True
    discloses = "For each column of numbers, a histogram over fixed bins"
    Reply = Totals

    @dataclass
    class Request:
        count: int

    def run(self, client: LocalClient, request: Request) -> Totals:
        return Totals({"counts": column_histograms(client.shard, client.job.task)})

    def expected(self, request: Request) -> dict[str, Arrays]:
        return {"totals": {"counts": np.empty((request.count, len(columns.CENTRES)))}}


def numeric_columns(task: Task) -> list[int]:
    return [place for place, column in enumerate(task.columns) if column.kind == NUMBER]


def column_histograms(shard: Shard, task: Task) -> NDArray[Any]:
    own = {name_key(each.name): (n, each) for n, each in enumerate(shard.manifest.task.columns)}
    wanted = (name_key(task.columns[place].name) for place in numeric_columns(task))
    places, ours = zip(*map(own.__getitem__, wanted), strict=True)
    values = np.array(shard.inputs[:, places], float)
    values[:, [column.kind != NUMBER for column in ours]] = np.nan
    return columns.histograms(values, [True] * len(places))


def opening_plan(epsilon: float, delta: float, task: Task) -> Plan:
    """It follows from the budget alone, as the strategy may be chosen only afterwards."""
    plan = {SIZE: size_release(epsilon, delta)}
    if numeric_columns(task):
        plan[Histograms.name] = share_of(epsilon, delta, HISTOGRAM_SHARE)
    return plan


def size_release(epsilon: float, delta: float) -> Release:
    return share_of(epsilon, delta, SIZE_SHARE)


def share_of(epsilon: float, delta: float, share: float, steps: int = 1) -> Release:
    return Release(gaussian_multiplier(epsilon, delta) * (steps / share) ** 0.5, 1.0, steps)


def noised_size(size: int, release: Release) -> int:
    return max(round(size + float(gaussian((1,), release.noise_multiplier)[0])), 1)


def _digits_of(moments: Moments) -> list[list[float]]:
    count, mean, std = map(Fraction, moments)
    rows = []
    for total in (count, count * mean, count * (mean**2 + std**2)):
        rest, digits = round(total * 2**FRACTION_BITS), []
        for _ in range(DIGITS - 1):
            rest, digit = divmod(rest, 2**DIGIT_BITS)
            digits.append(float(digit))
        rows.append([*digits, float(rest)])
    return rows


def _moments_of(digits: NDArray[np.float64]) -> Moments:
    count, total, squares = (
        Fraction(sum(round(d) << DIGIT_BITS * place for place, d in enumerate(row.tolist())))
        / 2**FRACTION_BITS
        for row in digits
    )
    if not count:
        return Moments(0, 0.0, 0.0)
    variance = squares / count - (total / count) ** 2
    return Moments(round(count), float(total / count), float(max(variance, 0)) ** 0.5)


OPENING = (Statistics(), Histograms())
