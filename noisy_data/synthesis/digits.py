"""The 8 x 8 digits that ship in scikit-learn. A plain `flwr run` builds its scene from them."""

from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.schema.task import Task
from noisy_data.synthesis.dataset import Dataset

TEST_EVERY = 5
BRIGHTEST = 16


def load_digits(source: Path | None = None) -> Dataset:
    if source is not None:
        raise InputError("digits ships with scikit-learn and takes no --source. Leave it out.")
    from sklearn import datasets  # slow to import

    digits = datasets.load_digits()
    inputs = np.rint(digits.images * (255 / BRIGHTEST)).astype(np.uint8)[..., None]
    labels = digits.target.astype(np.int64)

    # The set has no official split: every fifth sample of each class is for testing.
    is_test = np.zeros(len(labels), dtype=bool)
    for label in range(10):
        is_test[np.flatnonzero(labels == label)[::TEST_EVERY]] = True

    pixels = inputs[~is_test] / 255
    task = Task(
        dataset="digits",
        classes=tuple("0123456789"),
        shape=(8, 8, 1),
        mean=(round(float(pixels.mean()), 4),),
        std=(round(float(pixels.std()), 4),),
    )
    return Dataset(task, inputs[~is_test], labels[~is_test], inputs[is_test], labels[is_test])
