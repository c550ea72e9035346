"""Ridge's exact predictions for each group of samples, as they would be without that whole group.

A patient's other rows would otherwise vouch for a wrong label that they share.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays
from noisy_learning.linear.features import BLOCK_CELLS, Floats, centred_blocks, one_hot
from noisy_learning.linear.ridge import LEAST_SLACK

GROUPS = "groups"  # in a request, put there by the client itself: a number for each sample


def with_groups(arrays: Arrays, groups: Ints | None) -> Arrays:
    return arrays if groups is None else arrays | {GROUPS: groups}


def group_errors(features: Floats, labels: Ints, ridge: Arrays) -> Floats:
    """The summed held-out squared error at each penalty."""
    errors = np.zeros(len(ridge["penalties"]))
    for _, choice, _, residuals in _residuals(features, labels, ridge, range(len(errors))):
        errors[choice] += np.square(residuals).sum()
    return errors


def group_scores(features: Floats, labels: Ints, ridge: Arrays) -> Floats:
    """As `held_out_scores`."""
    total = ridge["label_counts"].sum()
    scores = np.empty((len(labels), len(ridge["label_counts"])), np.float32)
    for rows, _, own, residuals in _residuals(features, labels, ridge, [int(ridge["choice"])]):
        scores[rows] = own - residuals + own.sum(1, keepdims=True) / max(total - rows.shape[1], 1)
    return scores


def _residuals(
    features: Floats, labels: Ints, ridge: Arrays, choices: Sequence[int]
) -> Iterator[tuple[Ints, int, Floats, Floats]]:
    """For a batch of groups and a penalty: the rows, centred labels and held-out residuals.

    Those are (I - H)^-1 times the fitted residuals, where H = Z Z' is the group's part of the hat
    matrix. The smaller of Z Z' and Z' Z is inverted.
    """
    counts, width = ridge["label_counts"], len(ridge["spectrum"])
    for rows in _batches(ridge[GROUPS], width):
        blocks = [block for _, block in centred_blocks(features[rows.ravel()], ridge)]
        rotated = (np.concatenate(blocks) @ ridge["basis"]).reshape(*rows.shape, width)
        own = one_hot(labels[rows.ravel()], len(counts)) - counts / counts.sum()
        own, intercept = (
            own.reshape(*rows.shape, -1),
            np.full((*rows.shape, 1), counts.sum() ** -0.5),
        )
        for choice in choices:
            scale = (ridge["spectrum"] + ridge["penalties"][choice]) ** -0.5
            whitened = rotated * scale
            fitted = whitened.reshape(-1, width) @ (ridge["projected_sums"] * scale[:, None])
            residuals = own - fitted.reshape(own.shape)
            z = np.concatenate([whitened, intercept], axis=2)
            if rows.shape[1] <= width:
                yield rows, choice, own, _solve(z @ z.mT, residuals)
            else:
                yield rows, choice, own, residuals + z @ _solve(z.mT @ z, z.mT @ residuals)


def _solve(hat: Floats, right: Floats) -> Floats:
    leverages, basis = np.linalg.eigh(hat)
    slack = np.maximum(1 - leverages, LEAST_SLACK)[..., None]
    return np.asarray(basis @ (basis.mT @ right / slack))


def _batches(groups: Ints, width: int) -> Iterator[Ints]:
    """Rows, as groups x members, of groups of one size."""
    _, own, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(own, kind="stable")
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        step = BLOCK_CELLS // (size * width) + 1
        yield from (rows[start : start + step] for start in range(0, len(rows), step))
