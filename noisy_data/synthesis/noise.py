"""The kinds of label noise, and how they are drawn: an exact number of labels really change.

Python's stream picks the samples and NumPy's picks rates and wrong labels, as in FedNoisy.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from fedsift_base.errors import InputError, suggest
from noisy_data.schema.task import Ints
from noisy_data.synthesis.transitions import Table, read_table

FORMS = {
    "clean": "clean",
    "global-sym": "global-sym=0.4",
    "global-asym": "global-asym=0.4",
    "global-instance": "global-instance=0.4",
    "local-sym": "local-sym=0.3,0.5",
    "local-asym": "local-asym=0.3,0.5",
    "share-sym": "share-sym=0.6,0.3,0.5",
    "share-asym": "share-asym=0.6,0.3,0.5",
    "map": "map=FILE,0.4",
    "matrix": "matrix=FILE",
    "real": "real",
}
NUMBERS = {"global": 1, "local": 2, "share": 3, "map": 1}


@dataclass(frozen=True)
class Noise:
    kind: str
    numbers: tuple[float, ...] = ()  # a rate, or MIN and MAX, or SHARE, MIN and MAX
    label_set: str = ""
    table: Table | None = None

    @classmethod
    def parse(cls, text: str) -> "Noise":
        kind, equals, argument = (part.strip() for part in text.partition("="))
        if kind not in FORMS:
            raise InputError(f"Unknown --noise '{text}'. {suggest(kind, FORMS)}")
        malformed = InputError(f"--noise '{text}' must be written like {FORMS[kind]}.")
        if equals and not argument:
            raise malformed
        if kind == "real":
            return cls(kind, label_set=argument)
        file = ""
        if kind == "map":
            file, _, argument = argument.rpartition(",")
        elif kind == "matrix":
            file, argument = argument, ""
        try:
            numbers = tuple(map(float, argument.split(","))) if argument else ()
        except ValueError:
            raise malformed from None
        if len(numbers) != NUMBERS.get(cls(kind).family, 0) or ("FILE" in FORMS[kind] and not file):
            raise malformed
        if not all(0 <= number <= 1 for number in numbers):
            raise InputError(f"A --noise rate or share lies between 0 and 1, but got '{text}'.")
        if len(numbers) > 1 and numbers[-2] > numbers[-1]:
            raise InputError(f"In --noise '{text}' the minimum is above the maximum. Swap them.")
        return cls(kind, numbers, table=read_table(Path(file.strip())) if file else None)

    @property
    def family(self) -> str:
        return self.kind.partition("-")[0]

    @property
    def is_per_client(self) -> bool:
        return self.family in ("local", "share")

    def __str__(self) -> str:
        name = self.table.path.name if self.table else self.label_set
        argument = ",".join(filter(None, [name, *map(str, self.numbers)]))
        return f"{self.kind}={argument}" if argument else self.kind


@dataclass(frozen=True)
class Flipper:
    """Holds the two streams, which run on from one client to the next."""

    num_classes: int
    block: int | None  # asymmetric flips stay within blocks of this many class ids
    rng: RandomState
    picker: random.Random

    def globally(self, noise: Noise, labels: Ints) -> Ints:
        """One rate over the whole data set."""
        return self._flip(noise, labels, noise.numbers[0], np.arange(self.num_classes))

    def per_client(
        self, noise: Noise, labels: Ints, parts: list[Ints]
    ) -> tuple[Ints, list[float], list[str]]:
        """Each noisy client has its own rate. Return labels, rates and notes.

        Under local noise all clients are noisy, and labels flip within a client's own classes.
        """
        is_local, notes = noise.family == "local", []
        noisy = np.arange(len(parts))
        if not is_local:
            share = noise.numbers[0]
            noisy = np.sort(self.rng.permutation(noisy)[: int(round(share * len(parts), 6) + 0.5)])
            if share and not len(noisy):
                asked = f"A share of {share} of {len(parts)} client(s)"
                notes.append(f"{asked} rounds to none, so all are clean.")
        rates = np.zeros(len(parts))
        rates[noisy] = self.rng.uniform(noise.numbers[-2], noise.numbers[-1], len(noisy))
        given, untouched = labels.copy(), []
        for client in noisy:
            own = labels[parts[client]]
            classes = np.unique(own) if is_local else np.arange(self.num_classes)
            given[parts[client]] = self._flip(noise, own, rates[client], classes)
            if len(classes) == 1:
                rates[client] = 0.0
                untouched.append(f"client-{client}")
        if names := ", ".join(untouched):
            notes.append(f"These clients hold one class, so they keep their labels: {names}.")
        return given, rates.tolist(), notes

    def by_instance(self, draw: Callable[[Ints], Ints], rate: float, labels: Ints) -> Ints:
        """`draw` gives the wrong labels for some positions."""
        chosen, given = self._choose(len(labels), rate), labels.copy()
        given[chosen] = draw(chosen)
        return given

    def by_map(self, targets: Ints, rate: float, labels: Ints) -> Ints:
        """The rate applies to the samples of those classes that `targets` moves."""
        movable = np.flatnonzero(targets[labels] != labels)
        chosen = movable[self._choose(len(movable), rate)]
        given = labels.copy()
        given[chosen] = targets[labels[chosen]]
        return given

    def by_matrix(self, matrix: NDArray[np.float64], labels: Ints) -> Ints:
        """Share each class out by its row."""
        given = labels.copy()
        for label, row in enumerate(matrix):
            members = self.rng.permutation(np.flatnonzero(labels == label))
            given[members] = np.repeat(np.arange(self.num_classes), apportioned(row, len(members)))
        return given

    def _choose(self, size: int, rate: float) -> Ints:
        positions = list(range(size))
        self.picker.shuffle(positions)
        return np.sort(np.array(positions[: int(rate * size)], dtype=np.int64))

    def _flip(self, noise: Noise, labels: Ints, rate: float, classes: Ints) -> Ints:
        chosen = self._choose(len(labels), rate)  # even for one class, so that the stream runs on
        rank = np.searchsorted(classes, labels[chosen])
        flipped = labels.copy()
        if noise.kind.endswith("-sym") and len(classes) > 1:
            other = self.rng.randint(len(classes) - 1, size=len(chosen))
            flipped[chosen] = classes[other + (other >= rank)]
        else:
            flipped[chosen] = next_classes(classes, self.block)[rank]
        return flipped


def apportioned(shares: NDArray[np.float64], total: int) -> Ints:
    """Whole numbers that add up to `total`, by largest remainder."""
    quotas = shares * total
    counts = quotas.astype(np.int64)
    counts[np.argsort(counts - quotas, kind="stable")[: total - counts.sum()]] += 1
    return counts


def next_classes(classes: Ints, block: int | None) -> Ints:
    """For each of the sorted `classes`, the next in its block; if it is alone there, the next."""
    following = np.roll(classes, -1)
    if block:
        for number in np.unique(classes // block):
            inside = classes // block == number
            if inside.sum() > 1:
                following[inside] = np.roll(classes[inside], -1)
    return following
