"""Named arrays, and the arithmetic that is done on whole models."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
"""NumPy arrays by name: what travels between server and clients."""

# A model is at most three flat arrays.
PARAMETERS = "parameters"  # float32: all that is trained
BUFFERS = "buffers"  # float32: running statistics and the like
COUNTERS = "counters"  # int64: BatchNorm's batch counters and the like

ROUNDING_SLACK = 1e-6


class ArraySpec(NamedTuple):
    """What an array from a client must be like, such as `ArraySpec((10,), "float32", low=0)`."""

    shape: tuple[int, ...] = ()
    dtype: str | None = None  # None admits any real type
    low: float = -math.inf
    high: float = math.inf

    def admits(self, array: NDArray[Any]) -> bool:
        is_typed = array.dtype == self.dtype if self.dtype else array.dtype.kind in "biuf"
        if array.shape != tuple(self.shape) or not is_typed:
            return False
        return bool(((self.low <= array) & (array <= self.high)).all())


def copy_of(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}


def with_prefix(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    start = f"{prefix}."
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}


def add_weighted(total: Arrays, arrays: Arrays, weight: int | np.float64) -> None:
    """Add to a running sum, which may be empty. A float64 weight makes it a float64 sum."""
    for name, array in arrays.items():
        if name in total:
            total[name] += array * weight
        else:
            total[name] = array * weight


def mean_of(total: Arrays, weight: float) -> Arrays:
    """Finish a running sum of models. Counters are truncated, and stay integers."""
    return {
        name: np.floor(array / weight + ROUNDING_SLACK).astype(np.int64)
        if name == COUNTERS
        else (array / weight).astype(np.float32, copy=False)
        for name, array in total.items()
    }


def weighted_mean(models: Iterable[Arrays], weights: Sequence[float]) -> Arrays:
    """Sum in float64, in the order given."""
    total: Arrays = {}
    for model, weight in zip(models, weights, strict=True):
        add_weighted(total, model, np.float64(weight))
    return mean_of(total, sum(weights))


def distance(first: Arrays, second: Arrays) -> float:
    """The Euclidean distance between two models' parameters."""
    change = first[PARAMETERS] - second[PARAMETERS]
    return float(np.sqrt(np.square(change).sum(dtype=np.float64)))
