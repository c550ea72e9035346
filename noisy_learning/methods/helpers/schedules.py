"""Schedules, given as shares of the planned rounds so that short runs go through every stage."""

import math

from noisy_learning.methods.base import Progress


def rounds_in(share: float, progress: Progress) -> int:
    return math.floor(round(share * progress.rounds, 9))  # 0.35 * 180 is just under 63


def warm_up_rounds(share: float, progress: Progress) -> int:
    """At least one, since an untrained model can judge no label."""
    return max(1, rounds_in(share, progress))


def ramp(progress: Progress, start: int, end: int) -> float:
    """Rise from 0, when `start` rounds are done, to 1, when `end` rounds are done."""
    return min(max((progress.round - 1 - start) / max(end - start, 1), 0.0), 1.0)
