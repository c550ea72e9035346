"""Noise and samples that nobody can predict: never from the run's seed, which all parties know."""

import ssl

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

_BLOCK = 2**14  # numbers drawn at once, so that they stay in the processor's cache
# One floating-point Gaussian takes so few values that a noised number can betray the exact one.
# A sum of four does not: Holohan and Braghin, "Secure Random Sampling in Differential Privacy".
_TERMS = 4


def gaussian(shape: int | tuple[int, ...], deviation: float) -> NDArray[np.float64]:
    """Independent normal numbers with mean 0."""
    noise = np.empty(shape)
    flat = noise.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK]
        ndtri(_uniform(_TERMS * block.size)).reshape(_TERMS, -1).sum(axis=0, out=block)
    noise *= deviation / _TERMS**0.5
    return noise


def poisson_sample(size: int, rate: float) -> NDArray[np.int64]:
    """The rising indices of a sample that holds each of `size` items with probability `rate`."""
    return np.flatnonzero(_uniform(size) < rate)


def _uniform(count: int) -> NDArray[np.float64]:
    """Strictly between 0 and 1, from OpenSSL's secure generator, which the system seeds."""
    words = np.frombuffer(ssl.RAND_bytes(8 * count), dtype=np.uint64)
    return ((words >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52
