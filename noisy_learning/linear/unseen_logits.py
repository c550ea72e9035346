"""The logistic head's logits for a training sample, about as they would be without that sample.

One Newton step takes the sample out. Its Hessian is the pooled Gram matrix times the head's mean
curvature, as if all samples were equally uncertain.
"""

import numpy as np
from scipy.special import softmax

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays
from noisy_learning.linear.features import Floats, centred_blocks

LEAST_CURVATURE = 1e-6
LEAST_SLACK = 0.01  # of 1 - leverage, which can be negative where the Gram matrix was estimated


def removal_request(ridge: Arrays, point: Floats, curvature: Floats, penalty: float) -> Arrays:
    """What a client needs, given the head's `point` and its summed `curvature` between classes."""
    counts = ridge["label_counts"]
    mean = max(curvature.trace() / counts.sum() / max((counts > 0.5).sum() - 1, 1), LEAST_CURVATURE)
    whitening = ridge["basis"] / np.sqrt(ridge["spectrum"] + penalty / mean)
    return {name: ridge[name] for name in ("knots", "knot_columns", "centre")} | {
        "point": point,
        "whitening": whitening.astype(np.float32),
        "curvature": np.array(mean),
        "samples": np.array(counts.sum()),
    }


def unseen_logits(
    features: Floats, targets: Floats, request: Arrays, groups: Ints | None = None
) -> Floats:
    """Samples x classes. `targets`, of that shape too, are what the head was trained towards.

    With `groups`, a sample's whole group is taken out, since its near copies would vouch for it.
    """
    point, intercept = request["point"], np.float32(request["samples"] ** -0.5)
    logits = np.empty(targets.shape, np.float32)
    whitened = np.full((len(targets), len(point)), intercept)
    for rows, block in centred_blocks(features, request):
        logits[rows] = block @ point[:-1] + point[-1]
        whitened[rows, :-1] = block @ request["whitening"]
    residuals = (targets - softmax(logits, axis=1)) / np.float32(request["curvature"])
    shifts = _pull(np.einsum("ij,ij->i", whitened, whitened))[:, None] * residuals
    for members in () if groups is None else _members(groups):
        basis, singular, _ = np.linalg.svd(whitened[members], full_matrices=False)
        shifts[members] = basis * _pull(singular**2) @ (basis.T @ residuals[members])
    return np.asarray(logits - shifts)


def _pull(leverages: Floats) -> Floats:
    return np.asarray(leverages / np.maximum(1 - leverages, LEAST_SLACK))


def _members(groups: Ints) -> list[Ints]:
    """The rows of each group that has several."""
    order = groups.argsort(kind="stable")
    parts = np.split(order, np.unique(groups[order], return_index=True)[1][1:])
    return [part for part in parts if len(part) > 1]
