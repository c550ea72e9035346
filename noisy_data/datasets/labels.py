"""The check that labels read from a source go through."""

from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.datasets.source_files import REFETCH
from noisy_data.schema.task import Ints


def checked_labels(values: object, samples: int, allowed: range, path: Path) -> Ints:
    is_flat_list = isinstance(values, list) and all(isinstance(v, int | float) for v in values)
    labels = np.asarray(values if is_flat_list or isinstance(values, np.ndarray) else []).ravel()
    if len(labels) != samples:
        raise InputError(
            f"{path} has {len(labels):,} labels for {samples:,} images. They must come from the "
            "same data set."
        )
    is_allowed = np.isin(labels, allowed)
    if not is_allowed.all():
        raise InputError(
            f"{path} holds the label {labels[~is_allowed][0]}, but only {allowed[0]} to "
            f"{allowed[-1]} exist. {REFETCH}"
        )
    return labels.astype(np.int64)
