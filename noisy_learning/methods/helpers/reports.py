"""What clients report, the server's record of it, and sorting them into clean and noisy by it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from noisy_learning.arrays import Arrays, under_prefix, with_prefix
from noisy_learning.methods.base import State
from noisy_learning.methods.helpers.mixtures import Floats, fit_gaussians

Flags = NDArray[np.bool_]

NOISY = "noisy"
SEEDS = 9
NOISE_RATE = "noise_rate"
FALLBACK = "fallback"  # 1 if the data gave no evidence to act on, else 0
HUGE = 1e12  # beyond any count or loss, and far from overflow when summed


def single_numbers(state: State) -> Arrays:
    """The part of a client's state that is fit to report."""
    return {name: state[name].cpu().numpy() for name in (NOISE_RATE, FALLBACK) if name in state}


def remember(name: str, summaries: Mapping[str, Arrays], memory: Arrays) -> Arrays:
    """Return the memory with each client's latest `name`. One that sent none keeps its last."""
    sent = {client: np.atleast_1d(own[name]) for client, own in summaries.items() if name in own}
    return memory | with_prefix(name, sent)


def latest(name: str, memory: Arrays) -> Arrays:
    """What `remember` holds, by client, in an order that a resume does not change."""
    return dict(sorted(under_prefix(name, memory).items()))


def mean_by_size(by_client: Arrays, sizes: Mapping[str, int]) -> np.ndarray:
    weights = [sizes[client] for client in by_client]
    return np.asarray(np.average(list(by_client.values()), axis=0, weights=weights))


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
