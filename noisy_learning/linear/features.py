"""The inputs of a linear head: features, and for tables a linear spline basis beside them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays

Floats = NDArray[np.floating[Any]]

BLOCK_CELLS = 2**18  # small enough to stay in a core's cache between two products
FEWEST_BLOCK_ROWS = 512
KNOTS = ((-1.3, -0.65, 0.0, 0.65, 1.3), (-0.8, 0.0, 0.8), (0.0,))  # in standard deviations
WIDEST_BASIS = 512


def spline_knots(width: int, numeric_columns: Sequence[int]) -> Arrays:
    """As many knots for each standardised column as keep the Gram matrix small, possibly none."""
    room = WIDEST_BASIS - width
    knots = next((each for each in KNOTS if len(each) * len(numeric_columns) <= room), ())
    return {
        "knots": np.tile(np.array(knots, np.float32), len(numeric_columns)),
        "knot_columns": np.repeat(np.array(numeric_columns, np.int64), len(knots)),
    }


def with_splines(features: Floats, knots: Floats, knot_columns: Ints) -> Floats:
    """The features, followed by max(0, feature - knot) for each knot."""
    if not len(knots):
        return features
    return np.hstack([features, np.maximum(features[:, knot_columns] - knots, 0)])


def centred_blocks(features: Floats, request: Arrays) -> Iterator[tuple[slice, Floats]]:
    """Rows, and their inputs less the request's `centre`, a block at a time."""
    size = max(BLOCK_CELLS // len(request["centre"]), FEWEST_BLOCK_ROWS)
    for start in range(0, len(features), size):
        rows = slice(start, start + size)
        block = np.asarray(features[rows], np.float32)
        yield (
            rows,
            with_splines(block, request["knots"], request["knot_columns"]) - request["centre"],
        )


def one_hot(labels: Ints, classes: int) -> Floats:
    return np.asarray(labels[:, None] == np.arange(classes), np.float32)


def symmetric(upper: Floats) -> Floats:
    """The matrix whose upper triangle is given, row by row."""
    side = int(np.sqrt(2 * len(upper)))
    matrix = np.zeros((side, side))
    matrix[np.triu_indices(side)] = upper
    return matrix + np.triu(matrix, 1).T
