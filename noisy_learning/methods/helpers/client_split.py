"""Sorting clients into clean and noisy by a few numbers from each."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from noisy_learning.arrays import Arrays, under_prefix, with_prefix
from noisy_learning.methods.helpers.gaussians import Floats, fit_gaussians
from noisy_learning.methods.helpers.reports import FALLBACK

Flags = NDArray[np.bool_]

NOISY = "noisy"
SEEDS = 9


def high_group(points: Floats) -> Flags | None:
    """Mark the rows of the higher of two Gaussians, in the split that most seeds find.

    A mixture splits any rows that differ at all, so the caller must judge the gap.
    """
    if len(np.unique(points, axis=0)) < 2:
        return None
    votes: Counter[tuple[bool, ...]] = Counter()
    for seed in range(SEEDS):
        mixture = fit_gaussians(points, seed)
        votes[tuple(mixture.predict(points) == mixture.means_.sum(1).argmax())] += 1
    high = np.array(votes.most_common(1)[0][0])
    return high if 0 < high.sum() < len(high) else None


def verdicts(clients: Sequence[str], noisy: Flags | None) -> Arrays:
    """For the server's memory. Without evidence, nobody is noisy."""
    flags: Iterable[object] = [False] * len(clients) if noisy is None else noisy
    by_client = {client: np.array(flag) for client, flag in zip(clients, flags, strict=True)}
    return with_prefix(NOISY, by_client) | {FALLBACK: np.array(noisy is None)}


def noisy_clients(memory: Arrays) -> set[str]:
    return {client for client, flag in under_prefix(NOISY, memory).items() if flag}
