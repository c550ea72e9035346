"""Scores from counts, which add up over clients, and from predictions that are at hand."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays
from noisy_learning.metrics.scores import ClassScores, Scores, mean_of_known

Doubles = NDArray[np.float64]

CONFIDENCE_BINS = 15  # of equal width, as in "On Calibration of Modern Neural Networks"
MOST_IN_MATRIX = 100  # classes; a confusion matrix grows with their square


def probabilities_of(logits: NDArray[np.floating], temperature: float = 1) -> Doubles:
    """In float64, which keeps sure predictions apart. Finite weights may still overflow."""
    return np.asarray(softmax(np.nan_to_num(logits).astype(np.float64) / temperature, axis=1))


def confidence_bins(confidences: Doubles) -> Ints:
    bins = np.ceil(confidences * CONFIDENCE_BINS).astype(np.int64) - 1
    return np.asarray(bins.clip(0, CONFIDENCE_BINS - 1))


def count(probabilities: Doubles, labels: Ints, predicted: Ints | None = None) -> Arrays:
    """All that the scores but AUROC need. `predicted` is the likeliest class unless it is given.

    `reliability` has, for each bin of the likeliest class's probability, the number of samples,
    how many of them have that class as their label, and the sum of those probabilities.
    """
    classes, likeliest = probabilities.shape[1], probabilities.argmax(1)
    predicted = likeliest if predicted is None else predicted
    confidences = probabilities.max(1)
    bins, weights = confidence_bins(confidences), (None, likeliest == labels, confidences)
    counts = {
        "support": np.bincount(labels, minlength=classes),
        "predicted": np.bincount(predicted, minlength=classes),
        "hits": np.bincount(labels[predicted == labels], minlength=classes),
        "reliability": np.array([np.bincount(bins, each, CONFIDENCE_BINS) for each in weights]),
    }
    if classes <= MOST_IN_MATRIX:
        pairs = np.bincount(labels * classes + predicted, minlength=classes**2)
        counts["confusion"] = pairs.reshape(classes, classes)
    return {name: array.astype(np.float64) for name, array in counts.items()}


def are_possible(counts: Arrays) -> bool:
    size, (binned, right, confidence) = counts["support"].sum(), counts["reliability"]
    return bool(
        all((array >= 0).all() for array in counts.values())
        and 0 < size == counts["predicted"].sum() == binned.sum()
        and (counts["hits"] <= np.minimum(counts["support"], counts["predicted"])).all()
        and (np.maximum(right, confidence) <= binned).all()
    )


def scores_from(counts: Arrays, aurocs: Sequence[float | None], classes: Sequence[str]) -> Scores:
    size, per_class = counts["support"].sum(), {}
    rows = zip(classes, counts["support"], counts["predicted"], counts["hits"], aurocs, strict=True)
    for name, support, predicted, hits, auroc in rows:
        per_class[name] = ClassScores(
            support=round(support),
            recall=hits / support if support else None,
            specificity=1 - (predicted - hits) / (size - support) if support < size else None,
            # As in scikit-learn, a class that is there and is never predicted gets 0.
            precision=hits / max(predicted, 1) if support or predicted else None,
            auroc=auroc,
        )
    _, right, confidence = counts["reliability"]
    matrix = counts.get("confusion")
    return Scores(
        accuracy=counts["hits"].sum() / size,
        balanced_accuracy=mean_of_known(each.recall for each in per_class.values()),
        auroc=mean_of_known(aurocs),
        majority_accuracy=counts["support"].max() / size,
        calibration_error=abs(right - confidence).sum() / size,
        per_class=per_class,
        confusion=None if matrix is None else matrix.round().astype(int).tolist(),
    )


def exact_scores(
    probabilities: Doubles, labels: Ints, classes: Sequence[str], predicted: Ints | None = None
) -> Scores:
    """Score predictions (samples x classes) that are all at hand."""
    aurocs = [_auroc(column, labels == own) for own, column in enumerate(probabilities.T)]
    return scores_from(count(probabilities, labels, predicted), aurocs, classes)


def _auroc(scores: Doubles, is_own: NDArray[np.bool_]) -> float | None:
    """It equals scikit-learn's, whose checks take 10 ms for each class of each client."""
    own, others = scores[is_own], np.sort(scores[~is_own])
    if not (len(own) and len(others)):
        return None
    below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
    return float(below.mean() / 2 / len(others))
