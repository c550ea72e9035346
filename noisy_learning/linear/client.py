"""What a client computes. Every reply is a sum over its whole shard, and is only ever added up.

Each operation takes features (samples x width), labels, the request, and the client's `cache`,
which it may fill. The cache never leaves the client, and a later request can rebuild it.
"""

from collections.abc import Callable

import numpy as np

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays
from noisy_learning.linear.features import Floats, centred_blocks, one_hot
from noisy_learning.linear.groups import GROUPS, group_errors, group_scores
from noisy_learning.linear.noise import (
    class_probabilities,
    clean_client_odds,
    fit_noise,
    one_sided_odds,
)
from noisy_learning.linear.ridge import PENALTIES, held_out_scores, leverages_and_errors

Operation = Callable[[Floats, Ints, Arrays, Arrays], Arrays]

SINGLE_PRECISION = ("gram", "joints", "gradient", "curvature")  # the large replies
DECOMPOSITION = ("basis", "spectrum", "penalties", "projected_sums")


def moments(features: Floats, labels: Ints, request: Arrays, cache: Arrays) -> Arrays:
    """The sum of the inputs under each label, and the sum of each input's squares."""
    classes, width = len(request["label_counts"]), len(request["centre"])
    sums, squares = np.zeros((classes, width)), np.zeros(width)
    for rows, block in centred_blocks(features, request):
        exact = block.astype(float)
        sums += one_hot(labels[rows], classes).T @ exact
        squares += np.einsum("ij,ij->j", exact, exact)
    return {"counts": _counts(labels, request), "class_sums": sums, "squares": squares}


def gram(features: Floats, labels: Ints, request: Arrays, cache: Arrays) -> Arrays:
    """The upper triangle of the centred Gram matrix. It reveals much of a small shard.

    With `directions`, it is the Hessian along them: a Gram matrix weighted by the head's doubt.
    """
    if "directions" in request:
        return {"gram": _hessian(features, request)}
    width = len(request["centre"])
    total = np.zeros((width, width))
    for _, block in centred_blocks(features, request):
        total += block.T @ block
    return {"gram": total[np.triu_indices(width)].astype(np.float32)}


def penalty(features: Floats, labels: Ints, request: Arrays, cache: Arrays) -> Arrays:
    """Ridge's leave-one-out squared error at each penalty."""
    if _has_groups(request, cache):
        return {"errors": group_errors(features, labels, request)}
    cache["leverages"], errors = leverages_and_errors(features, labels, request)
    return {"errors": errors}


def calibration(features: Floats, labels: Ints, request: Arrays, cache: Arrays) -> Arrays:
    """At each temperature, the labels' leave-one-out log loss and each class's predicted size."""
    scores, losses, masses = class_scores(features, labels, request, cache), [], []
    for temperature in request["temperatures"]:
        probabilities = class_probabilities(scores, request["log_shares"], temperature)
        losses.append(-np.log(probabilities[labels, np.arange(len(labels))]).sum(dtype=float))
        masses.append(probabilities.sum(1, dtype=float))
    return {
        "counts": _counts(labels, request),
        "losses": np.array(losses),
        "masses": np.array(masses),
    }


def noise(features: Floats, labels: Ints, request: Arrays, cache: Arrays) -> Arrays:
    """At each temperature, the noise model's log loss and its counts of label by class."""
    scores, losses, joints = class_scores(features, labels, request, cache), [], []
    for temperature, mass in zip(request["temperatures"], request["masses"], strict=True):
        ratios = _ratios(scores, request["log_shares"], temperature, mass)
        _, joint, likelihood = fit_noise(ratios, labels, request["pooled_mix"])
        losses.append(-likelihood)
        joints.append(joint)
    return {
        "counts": _counts(labels, request),
        "losses": np.array(losses),
        "joints": np.array(joints, np.float32),
    }


def gradient(features: Floats, labels: Ints, request: Arrays, cache: Arrays) -> Arrays:
    """The cross-entropy at `trial`, its gradient, and its curvature in the logits."""
    trial = request["trial"]
    classes = trial.shape[1]
    if "pooled_mix" in request:
        posterior, trust = true_class_posterior(features, labels, request, cache), request["trust"]
        cache["targets"] = trust * posterior + (1 - trust) * one_hot(labels, classes)
    loss, slope, curvature = 0.0, np.zeros(trial.shape), np.zeros((classes, classes))
    for rows, block in centred_blocks(features, request):
        targets = cache["targets"][rows] if request["sift"] else one_hot(labels[rows], classes)
        logits = np.add((block @ trial[:-1]).T, trial[-1, :, None], order="C")
        logits -= logits.max(0)
        probabilities = np.exp(np.maximum(logits, -30))  # subnormal numbers are slow
        totals = probabilities.sum(0)
        probabilities /= totals
        loss += np.log(totals).sum(dtype=float) - (targets.T * logits).sum(dtype=float)
        residuals = probabilities - targets.T
        slope[:-1] += (residuals @ block).T
        slope[-1] += residuals.sum(1)
        curvature += np.diag(probabilities.sum(1)) - probabilities @ probabilities.T
    return {
        "counts": _counts(labels, request),
        "loss": np.array(loss),
        "gradient": slope.astype(np.float32),
        "curvature": curvature.astype(np.float32),
    }


OPERATIONS: dict[str, Operation] = {
    each.__name__: each for each in (moments, gram, penalty, calibration, noise, gradient)
}


def reply_shapes(operation: str, request: Arrays) -> dict[str, tuple[int, ...]]:
    classes, width = len(request["label_counts"]), len(request["centre"])
    side = (request["directions"].shape[1] + 1) * classes if "directions" in request else width
    tried = len(request.get("temperatures", ()))
    shapes: dict[str, dict[str, tuple[int, ...]]] = {
        "moments": {"counts": (classes,), "class_sums": (classes, width), "squares": (width,)},
        "gram": {"gram": (side * (side + 1) // 2,)},
        "penalty": {"errors": PENALTIES.shape},
        "calibration": {"counts": (classes,), "losses": (tried,), "masses": (tried, classes)},
        "noise": {"counts": (classes,), "losses": (tried,), "joints": (tried, classes, classes)},
        "gradient": {
            "counts": (classes,),
            "loss": (),
            "gradient": (width + 1, classes),
            "curvature": (classes, classes),
        },
    }
    return shapes[operation]


def reply_like(operation: str, request: Arrays) -> Arrays:
    """Arrays of a reply's shapes and types."""
    return {
        name: np.empty(shape, np.float32 if name in SINGLE_PRECISION else np.float64)
        for name, shape in reply_shapes(operation, request).items()
    }


def true_class_posterior(features: Floats, labels: Ints, judge: Arrays, cache: Arrays) -> Floats:
    """P(class | sample, label), as samples x classes."""
    scores = class_scores(features, labels, judge, cache)
    ratios = _ratios(scores, judge["log_shares"], float(judge["temperature"]), judge["mass"])
    mix, counts = judge["pooled_mix"], judge["label_counts"]
    posterior, joint, _ = fit_noise(ratios, labels, mix)
    odds = one_sided_odds(mix, counts) * clean_client_odds(joint, mix, counts)
    posterior *= odds.astype(np.float32)[labels]
    return np.asarray(posterior / posterior.sum(1, keepdims=True))


def _hessian(features: Floats, request: Arrays) -> Floats:
    """The upper triangle, by class and then by direction. Each class's bias comes last."""
    point, size = request["point"], request["directions"].shape[1] + 1
    classes = point.shape[1]
    total, every = np.zeros((classes * size, classes * size)), np.arange(classes)
    for _, block in centred_blocks(features, request):
        inputs = np.c_[block @ request["directions"], np.ones(len(block), np.float32)]
        probabilities = class_probabilities(block @ point[:-1], point[-1], 1.0).T
        weighted = (probabilities[:, :, None] * inputs[:, None]).reshape(len(block), -1)
        total -= weighted.T @ weighted
        own_class = (weighted.T @ inputs).reshape(classes, size, size)
        total.reshape(classes, size, classes, size)[every, :, every] += own_class
    return total[np.triu_indices(len(total))].astype(np.float32)


def _has_groups(request: Arrays, cache: Arrays) -> bool:
    """If so, cache the decomposition, which later requests lack."""
    if GROUPS not in request or not request["fitted"]:
        return False
    if "basis" in request:
        cache.update({name: request[name] for name in DECOMPOSITION})
    return True


def class_scores(features: Floats, labels: Ints, request: Arrays, cache: Arrays) -> Floats:
    fitted = request.get("fitted_labels", labels)  # they differ once some have been corrected
    if _has_groups(request, cache):
        scores = group_scores(features, fitted, cache | request)
    else:
        if "basis" in request:
            cache["leverages"], _ = leverages_and_errors(features, labels, request)
        scores = held_out_scores(features, fitted, request, cache["leverages"])
    return np.asarray(scores @ request["unmixing"] + request["offsets"])


def _ratios(scores: Floats, log_shares: Floats, temperature: float, mass: Floats) -> Floats:
    probabilities = class_probabilities(scores, log_shares, temperature)
    return np.asarray(probabilities / mass[:, None].astype(np.float32))


def _counts(labels: Ints, request: Arrays) -> Floats:
    return np.bincount(labels, minlength=len(request["label_counts"])).astype(float)
