"""The samples that are most like another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from noisy_data.schema.task import Ints


class Neighbours:
    def __init__(self, features: NDArray[np.float32], groups: Ints | None) -> None:
        self._features = features
        self._squares = np.einsum("ij,ij->i", features, features)
        self._groups = np.arange(len(features)) if groups is None else groups

    def nearest(
        self, index: int, pools: Sequence[NDArray[np.bool_]], count: int
    ) -> list[list[int]]:
        """Up to `count` of each pool, the nearest first, and none from the sample's own group."""
        distances = self._squares - 2 * (self._features @ self._features[index])
        others = self._groups != self._groups[index]
        candidates = (np.flatnonzero(pool & others) for pool in pools)
        return [rows[np.argsort(distances[rows])[:count]].tolist() for rows in candidates]
