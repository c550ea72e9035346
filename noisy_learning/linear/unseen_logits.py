"""The logistic head's logits for a training sample, about as they would be without that sample.

One Newton step takes the sample out. Its Hessian is the pooled Gram matrix times the head's mean
curvature, as if all samples were equally uncertain.
"""

import numpy as np
from scipy.special import softmax

from noisy_learning.arrays import Arrays
from noisy_learning.linear.features import Floats, centred_blocks
from noisy_learning.linear.ridge import LEAST_SLACK

LEAST_CURVATURE = 1e-6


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


def unseen_logits(features: Floats, targets: Floats, request: Arrays) -> Floats:
    """Samples x classes. `targets`, of that shape too, are what the head was trained towards."""
    point, unseen = request["point"], np.empty(targets.shape, np.float32)
    for rows, block in centred_blocks(features, request):
        logits = block @ point[:-1] + point[-1]
        leverages = np.square(block @ request["whitening"]).sum(1) + 1 / request["samples"]
        pull = leverages / np.maximum(1 - leverages, LEAST_SLACK) / request["curvature"]
        unseen[rows] = logits - pull[:, None] * (targets[rows] - softmax(logits, axis=1))
    return unseen
