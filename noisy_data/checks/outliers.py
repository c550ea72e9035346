"""Samples that lie so far from the rest that they are likely to be something else."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from noisy_data.checks.samples import Array, Samples
from noisy_data.checks.wording import MOST_KEPT, about_samples
from noisy_data.schema.data_warnings import DataWarning

FEWEST = 30  # samples, for there to be a usual one
LARGEST_SHARE = 0.05  # more are a part of the data
MAD_TO_STD = 1.4826

Mask = NDArray[np.bool_]


def robust_scores(values: Array, least_std: float) -> Array:
    """Deviations from the median, by a deviation that outliers do not inflate."""
    distances: Array = values - np.median(values)
    return distances / max(MAD_TO_STD * float(np.median(np.abs(distances))), least_std)


def outlier_warnings(samples: Samples, reasons: Mapping[str, Mask]) -> Iterator[DataWarning]:
    """Name each sample for the first reason that holds, a phrase that follows its name."""
    found: dict[int, str] = {}
    for reason, holds in reasons.items() if len(samples) >= FEWEST else ():
        if holds.sum() <= LARGEST_SHARE * len(samples):
            found = dict.fromkeys(np.flatnonzero(holds).tolist(), reason) | found
    rows = sorted(found)[:MOST_KEPT]
    return about_samples(
        samples,
        "outliers",
        [np.array([row]) for row in rows],
        len(found),
        lambda place, name: (
            f"{name} {found[rows[place]]}. Look at it, and remove it if it does not belong."
        ),
    )
