"""Synthetic label noise: an exact number of labels change, and each really changes.

Python's stream picks the samples and NumPy's picks rates and wrong labels, as in FedNoisy.
"""

import random
from dataclasses import dataclass

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from noisy_data.schema.task import Ints
from noisy_data.synthesis.noise import Noise


@dataclass(frozen=True)
class Flipper:
    """Holds the two streams, which run on from one client to the next."""

    num_classes: int
    block: int | None  # asymmetric flips stay within blocks of this many class ids
    rng: RandomState
    picker: random.Random

    def globally(self, noise: Noise, labels: Ints) -> Ints:
        """One rate over the whole data set."""
        chosen = self._choose(len(labels), noise.numbers[0])
        return self._flip(labels, chosen, np.arange(self.num_classes), noise.is_symmetric)

    def locally(
        self, noise: Noise, labels: Ints, parts: list[Ints]
    ) -> tuple[Ints, list[float], list[str]]:
        """Each client has its own rate, within its own classes. Return labels, rates and notes."""
        lowest, highest = noise.numbers
        rates: list[float] = self.rng.uniform(lowest, highest, len(parts)).tolist()
        given = labels.copy()
        untouched = []
        for client, part in enumerate(parts):
            chosen = self._choose(len(part), rates[client])
            classes = np.unique(labels[part])
            if len(classes) > 1:
                given[part] = self._flip(labels[part], chosen, classes, noise.is_symmetric)
            else:
                rates[client] = 0.0
                untouched.append(f"client-{client}")
        note = f"These clients hold one class, so they keep their labels: {', '.join(untouched)}."
        return given, rates, [note] if untouched else []

    def on_a_share(
        self, noise: Noise, labels: Ints, parts: list[Ints]
    ) -> tuple[Ints, list[float], list[str]]:
        """Some clients have a rate of their own, over all classes, and the others none."""
        share, lowest, highest = noise.numbers
        count = int(round(share * len(parts), 6) + 0.5)
        noisy = np.sort(self.rng.permutation(len(parts))[:count])
        rates = np.zeros(len(parts))
        rates[noisy] = self.rng.uniform(lowest, highest, count)
        given, classes = labels.copy(), np.arange(self.num_classes)
        for client in noisy:
            part = parts[client]
            chosen = self._choose(len(part), rates[client])
            given[part] = self._flip(labels[part], chosen, classes, noise.is_symmetric)
        note = f"A share of {share} of {len(parts)} client(s) rounds to none, so all are clean."
        return given, rates.tolist(), [note] if share and not count else []

    def by_map(self, targets: Ints, rate: float, labels: Ints) -> Ints:
        """The rate applies to the samples of those classes that `targets` moves."""
        movable = np.flatnonzero(targets[labels] != labels)
        chosen = movable[self._choose(len(movable), rate)]
        given = labels.copy()
        given[chosen] = targets[labels[chosen]]
        return given

    def by_matrix(self, matrix: NDArray[np.float64], labels: Ints) -> Ints:
        """Share each class out by its row, rounding by largest remainder."""
        given = labels.copy()
        for label, row in enumerate(matrix):
            members = self.rng.permutation(np.flatnonzero(labels == label))
            quotas = row * len(members)
            counts = quotas.astype(np.int64)
            counts[np.argsort(counts - quotas, kind="stable")[: len(members) - counts.sum()]] += 1
            given[members] = np.repeat(np.arange(self.num_classes), counts)
        return given

    def _choose(self, size: int, rate: float) -> Ints:
        positions = list(range(size))
        self.picker.shuffle(positions)
        return np.sort(np.array(positions[: int(rate * size)], dtype=np.int64))

    def _flip(self, labels: Ints, chosen: Ints, classes: Ints, symmetric: bool) -> Ints:
        rank = np.searchsorted(classes, labels[chosen])
        flipped = labels.copy()
        if symmetric:
            other = self.rng.randint(len(classes) - 1, size=len(chosen))
            flipped[chosen] = classes[other + (other >= rank)]
        else:
            flipped[chosen] = next_classes(classes, self.block)[rank]
        return flipped


def next_classes(classes: Ints, block: int | None) -> Ints:
    """For each of the sorted `classes`, the next in its block; if it is alone there, the next."""
    following = np.roll(classes, -1)
    if block:
        for number in np.unique(classes // block):
            inside = classes // block == number
            if inside.sum() > 1:
                following[inside] = np.roll(classes[inside], -1)
    return following
