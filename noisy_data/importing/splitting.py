"""Which samples are set aside."""

from collections.abc import Sequence

import numpy as np

from noisy_data.schema.task import Ints
from noisy_data.storage.shard import Part

ASIDE_STREAM = 3  # keeps it apart from a scene's other draws


def set_aside(part: Part, share: float, seed: int, strata: Sequence[Ints] = ()) -> Ints:
    """Draw by name, so that the rows' order plays no part, and evenly from the `strata`."""
    size, names = len(part.labels), part.names
    count = min(max(round(share * size), share > 0), size - 1)
    by_name = np.array(sorted(range(size), key=names.__getitem__ if names else int))
    draws = np.empty(size, np.int64)
    draws[by_name] = np.random.RandomState([seed, ASIDE_STREAM]).permutation(size)
    order = np.lexsort([draws, *strata])
    return np.sort(order[(2 * np.arange(count) + 1) * size // max(2 * count, 1)])


def others(part: Part, rows: Ints) -> Ints:
    return np.delete(np.arange(len(part.labels)), rows)
