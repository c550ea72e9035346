"""Wrong labels that depend on the input, from "Part-dependent Label Noise" (Xia et al.)."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from fedsift_base.errors import InputError
from noisy_data.schema.task import Ints
from noisy_data.synthesis.dataset import Dataset

VALUES_AT_ONCE = 2**22
Features = Callable[[Ints], NDArray[np.float64]]


def wrong_labels(data: Dataset, rows: Ints, rng: RandomState) -> Ints:
    """Draw another class for each of `rows`, by the softmax of its input times a random matrix.

    Each true class has its own matrix, so samples that look alike are mistaken alike.
    """
    features, classes = _features_of(data), len(data.task.classes)
    labels, width = data.train_labels[rows], features(np.arange(1)).shape[1]
    wrong = np.empty_like(labels)
    for label in np.unique(labels):
        projection, places = rng.standard_normal((width, classes)), np.flatnonzero(labels == label)
        for part in np.array_split(
            places, math.ceil(len(places) / max(VALUES_AT_ONCE // width, 1))
        ):
            scores = features(rows[part]) @ projection
            scores[:, label] = -np.inf
            wrong[part] = (scores + rng.gumbel(size=scores.shape)).argmax(1)  # a softmax's draw
    return wrong


def _features_of(data: Dataset) -> Features:
    """Pixels from 0 to 1, or a table's row standardised and one-hot."""
    inputs, kind = data.train_inputs, data.task.input_type
    if kind.needs_backbone:
        raise InputError(
            f"--noise global-instance needs images or a table, and this is {kind.noun}. Choose "
            "another, such as global-sym."
        )
    encode, top = kind.encoder(data.task), 255 if kind.is_image else 1

    def features(rows: Ints) -> NDArray[np.float64]:
        return encode(np.asarray(inputs[rows])).reshape(len(rows), -1).astype(np.float64) / top

    return features
