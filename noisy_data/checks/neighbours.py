"""Pairs of vectors that lie far closer to each other than to the rest, in near-linear time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from noisy_data.schema.task import Ints

LEAF = 256  # vectors that are all compared with each other
NEIGHBOUR = 16  # the distance to this neighbour says how crowded a vector's surroundings are
FEWEST_NEIGHBOURS, NEIGHBOURS_SHARE = 3, 0.05  # in small data, it must still be of the same class
PROBED = 64  # vectors that choose the direction of a cut

Vectors = NDArray[np.float32]
Pairs = Ints
"""Pairs x 2 rows."""

NO_PAIRS: Pairs = np.empty((0, 2), np.int64)


def close_pairs(vectors: Vectors, radius: float, ratio: float, trees: int) -> Pairs:
    """Find the pairs within `radius`, and within `ratio` of the distance to each one's neighbours.

    The ratio spares data whose samples are all alike, such as X-rays or handwritten ones. Each of
    the random projection `trees` is another chance for a pair that a cut has parted.
    """
    rng, found = np.random.RandomState(0), [NO_PAIRS]
    reach = np.full(len(vectors), radius**2, np.float32)  # squared, as all distances here
    distances = [np.empty(0, np.float32)]
    nth = min(NEIGHBOUR, max(FEWEST_NEIGHBOURS, int(NEIGHBOURS_SHARE * len(vectors))))
    for _ in range(trees if len(vectors) > LEAF else 1):
        for rows, leaf in _leaves(np.arange(len(vectors)), vectors, rng):
            squares = _squared_distances(leaf)
            near = np.flatnonzero(squares.min(axis=1, initial=np.inf) <= reach[rows])
            squares = squares[near]
            if len(rows) > nth:
                crowd = np.partition(squares, nth - 1, axis=1)[:, nth - 1]
                reach[rows[near]] = np.minimum(reach[rows[near]], ratio**2 * crowd)
            one, other = np.nonzero(squares <= reach[rows[near], None])
            found.append(np.column_stack([rows[near[one]], rows[other]]))
            distances.append(squares[one, other])
    pairs = np.concatenate(found)
    pairs = pairs[np.concatenate(distances) <= reach[pairs].min(axis=1)]
    return np.unique(np.sort(pairs, axis=1), axis=0)


def equal_pairs(hashes: NDArray[np.int64]) -> Pairs:
    """Pair each position with the first one that has the same hash."""
    order = np.argsort(hashes)
    is_new = np.diff(hashes[order], prepend=~hashes[order[:1]]) != 0
    if is_new.all():
        return NO_PAIRS
    firsts = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    pairs: Pairs = np.column_stack([firsts, order])[firsts != order]
    return pairs


def _leaves(
    rows: Ints, vectors: Vectors, rng: np.random.RandomState
) -> Iterator[tuple[Ints, Vectors]]:
    if len(rows) <= LEAF:
        yield rows, vectors
        return
    # A random direction in which the vectors vary much, so that a copy's noise counts for little.
    probes = vectors[rng.randint(len(rows), size=PROBED)]
    direction = rng.standard_normal(PROBED).astype(np.float32) @ (probes - probes.mean(axis=0))
    for half in np.array_split(np.argpartition(vectors @ direction, len(rows) // 2), 2):
        yield from _leaves(rows[half], vectors[half], rng)


def _squared_distances(vectors: Vectors) -> Vectors:
    vectors = vectors - vectors[:1]  # small numbers, for float32's sake
    lengths = np.einsum("ij,ij->i", vectors, vectors)
    squares: Vectors = vectors @ (-2 * vectors.T)
    squares += lengths
    squares += lengths[:, None]
    np.fill_diagonal(squares, np.inf)
    return squares
