"""The single numbers that methods report, and the server's record of what clients last sent."""

from collections.abc import Mapping

import numpy as np

from noisy_learning.arrays import Arrays, under_prefix, with_prefix
from noisy_learning.methods.base import State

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
