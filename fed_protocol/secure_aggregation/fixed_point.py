"""Real numbers as 64-bit words, which add up modulo 2**64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fed_protocol.operations import NonFiniteError, UnsoundReplyError

Words = NDArray[np.uint64]

FRACTION_BITS = 26
SCALE = 2.0**FRACTION_BITS
BLOCK = 2**15  # numbers at a time, so that the copy in float64 stays in the cache


class TooLargeError(NonFiniteError):
    """The group's sum could wrap around. Diverging training looks like this too."""


def to_words(parts: Sequence[tuple[NDArray[Any], float]], clients: int) -> Words:
    """Each array times its factor, and then a checksum, which holds for a sum of these too."""
    words = np.empty(sum(array.size for array, _ in parts) + 1, np.int64)
    limit, end = 2.0**62 / clients, 0
    for array, factor in parts:
        flat = array.reshape(-1)
        for start in range(0, len(flat), BLOCK):
            scaled = np.multiply(flat[start : start + BLOCK], factor * SCALE, dtype=np.float64)
            if not np.isfinite(largest := max(scaled.max(), -scaled.min())):
                raise NonFiniteError
            if largest >= limit:
                raise TooLargeError
            words[end : (end := end + len(scaled))] = np.rint(scaled, out=scaled)
    unsigned = words.view(np.uint64)
    unsigned[-1] = unsigned[:-1].sum()
    return unsigned


def from_words(words: Words) -> NDArray[np.float64]:
    if words[:-1].sum() != words[-1]:
        raise UnsoundReplyError("the masks did not cancel")
    return words[:-1].view(np.int64) / SCALE
