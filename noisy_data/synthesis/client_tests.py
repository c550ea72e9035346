"""A test set for each client, with the class shares of its training set."""

from collections.abc import Sequence

import numpy as np
from numpy.random import RandomState

from fedsift_base.errors import InputError
from noisy_data.schema.task import Ints
from noisy_data.synthesis.noise import apportioned

STREAM = 3  # apart from those of the subset, the held-out parts, and partition and noise


def draw_client_tests(held: Sequence[Ints], tested: Ints, classes: int, seed: int) -> list[Ints]:
    """Return each client's rows of the test set, given the labels that it holds and those there.

    A client's part of the test set is as large as its part of the training set, unless a class
    would run short. Two clients share a sample only once its class is used up.
    """
    rng = RandomState([seed, STREAM])
    queues = [rng.permutation(np.flatnonzero(tested == label)) for label in range(classes)]
    supply = np.array([len(queue) for queue in queues])
    ratio, drawn = len(tested) / sum(map(len, held)), []
    for client, labels in enumerate(held):
        counts = np.bincount(labels, minlength=classes) * (supply > 0)
        if not (own := np.flatnonzero(counts)).size:
            raise InputError(
                f"The test set has none of client-{client}'s classes, so it cannot have a test "
                "set of its own. Leave out --client-tests, or test on more data."
            )
        scale = min(ratio, (supply[own] / counts[own]).min())
        wanted = apportioned(counts / counts.sum(), max(1, int(scale * counts.sum())))
        drawn.append(np.sort(np.concatenate([queues[c][: wanted[c]] for c in own])))
        for label in own:
            queues[label] = np.roll(queues[label], -wanted[label])
    return drawn
