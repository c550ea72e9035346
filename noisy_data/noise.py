"""FedNoisy's label noise: an exact number of labels change, and each really changes.

Python's stream picks the samples and NumPy's picks rates and wrong labels, as in the benchmark.
"""

import random
from dataclasses import dataclass

import numpy as np
from numpy.random import RandomState

from noisy_data.dataset import Ints
from noisy_data.errors import InputError, unknown

FORMS = {
    "clean": "clean",
    "global-sym": "global-sym=0.4",
    "global-asym": "global-asym=0.4",
    "local-sym": "local-sym=0.3,0.5",
    "local-asym": "local-asym=0.3,0.5",
}


@dataclass(frozen=True)
class Noise:
    kind: str
    rates: tuple[float, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Noise":
        kind, equals, argument = (part.strip() for part in text.partition("="))
        if kind not in FORMS:
            raise unknown("noise", text, FORMS.values())
        malformed = InputError(f"The noise '{text}' must be written like {FORMS[kind]}.")
        try:
            rates = tuple(map(float, argument.split(","))) if equals else ()
        except ValueError:
            raise malformed from None
        noise = cls(kind, rates)
        if len(rates) != (2 if noise.is_local else 1 if noise.is_global else 0):
            raise malformed
        if not all(0 <= rate <= 1 for rate in rates):
            raise InputError(f"A noise rate lies between 0 and 1, but got '{text}'.")
        if list(rates) != sorted(rates):
            raise InputError(f"In '{text}' the minimum is above the maximum. Swap them.")
        return noise

    @property
    def is_global(self) -> bool:
        return self.kind.startswith("global-")

    @property
    def is_local(self) -> bool:
        return self.kind.startswith("local-")

    @property
    def is_symmetric(self) -> bool:
        return self.kind.endswith("-sym")

    def __str__(self) -> str:
        return f"{self.kind}={','.join(map(str, self.rates))}" if self.rates else self.kind


def corrupt_globally(
    noise: Noise, labels: Ints, num_classes: int, rng: RandomState, seed: int
) -> Ints:
    """Return labels with one rate of noise over the whole data set."""
    chosen = _choose(len(labels), noise.rates[0], random.Random(seed))
    return _flip(labels, chosen, np.arange(num_classes), noise.is_symmetric, rng)


def corrupt_locally(
    noise: Noise, labels: Ints, parts: list[Ints], rng: RandomState, seed: int
) -> tuple[Ints, list[float], list[str]]:
    """Give each client its own rate, within its own classes. Return labels, rates and notes."""
    lowest, highest = noise.rates
    rates: list[float] = rng.uniform(lowest, highest, len(parts)).tolist()
    picker = random.Random(seed)
    given = labels.copy()
    untouched = []
    for client, part in enumerate(parts):
        chosen = _choose(len(part), rates[client], picker)
        classes = np.unique(labels[part])
        if len(classes) > 1:
            given[part] = _flip(labels[part], chosen, classes, noise.is_symmetric, rng)
        else:
            rates[client] = 0.0
            untouched.append(f"client-{client}")
    note = f"These clients hold one class, so they keep their labels: {', '.join(untouched)}."
    return given, rates, [note] if untouched else []


def _choose(size: int, rate: float, picker: random.Random) -> Ints:
    positions = list(range(size))
    picker.shuffle(positions)
    return np.sort(np.array(positions[: int(rate * size)], dtype=np.int64))


def _flip(labels: Ints, chosen: Ints, classes: Ints, symmetric: bool, rng: RandomState) -> Ints:
    rank = np.searchsorted(classes, labels[chosen])
    if symmetric:
        other = rng.randint(len(classes) - 1, size=len(chosen))
        wrong = other + (other >= rank)
    else:
        wrong = (rank + 1) % len(classes)
    flipped = labels.copy()
    flipped[chosen] = classes[wrong]
    return flipped
