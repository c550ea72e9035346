"""Bootstrap intervals, by sample or by group.

It is the Bayesian bootstrap: a resample gives each sample or group a random weight, so no rare
class drops out of it. All resamples are scored at once, where scikit-learn would take minutes.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from scipy.sparse import csr_array

from fedsift.evaluation.result import Intervals
from noisy_data.schema.task import Ints
from noisy_learning.metrics.counts import CONFIDENCE_BINS, Doubles, confidence_bins

RESAMPLES = 200, 2000  # the fewest, for many samples and classes, and the most
WORK = 5e8  # resamples x samples x classes
MOST_WEIGHTS = 2e7
FEWEST_UNITS = 5  # samples or groups; fewer give no interval
TAILS = 0.025, 0.975


@dataclass(frozen=True)
class Predictions:
    probabilities: Doubles  # samples x classes
    labels: Ints
    predicted: Ints


@dataclass(frozen=True)
class Resampled:
    """By measure, a score in each resample. It is NaN where the samples cannot show it."""

    overall: dict[str, Doubles]
    by_class: dict[str, Doubles]  # classes x resamples


class Bootstrap:
    """One set of resamples. Two models that are scored on it can be compared in pairs."""

    def __init__(self, samples: int, classes: int, groups: Ints | None) -> None:
        self._units = np.arange(samples) if groups is None else np.unique_inverse(groups)[1]
        self.units = int(self._units.max()) + 1
        count = int(np.clip(min(WORK / classes, MOST_WEIGHTS) / samples, *RESAMPLES))
        rng = np.random.default_rng(0)
        self._weights = rng.standard_exponential((self.units, count))
        self._half_unit = rng.standard_gamma(0.5, count) * samples / self.units

    def scores(self, predictions: Predictions) -> Resampled:
        probabilities, labels = predictions.probabilities, predictions.labels
        classes, predicted = probabilities.shape[1], predictions.predicted
        support, called = self._sums(labels, classes), self._sums(predicted, classes)
        hits, size = self._sums(labels, classes, predicted == labels), support.sum(0)
        confidences = probabilities.max(1)
        excess = confidences - (probabilities.argmax(1) == labels)
        gaps = self._sums(confidence_bins(confidences), CONFIDENCE_BINS, excess)
        aurocs = [self._auroc(probabilities[:, own], labels == own) for own in range(classes)]
        by_class = {
            "recall": self._share(hits, support),
            "specificity": 1 - self._share(called - hits, size - support),
            "precision": self._share(hits, called),
            "auroc": np.array(aurocs),
        }
        overall = {
            "accuracy": self._share(hits.sum(0), size),
            "balanced_accuracy": _mean_of_known(_ratio(hits, support)),
            "auroc": _mean_of_known(by_class["auroc"]),
            "majority_accuracy": support[np.bincount(labels).argmax()] / size,
            "calibration_error": abs(gaps).sum(0) / size,
        }
        return Resampled(overall, by_class)

    def intervals(self, resampled: Mapping[str, Doubles]) -> Intervals:
        known = {name: each for name, each in resampled.items() if np.isfinite(each).all()}
        ends = {name: np.quantile(each, TAILS).round(12).tolist() for name, each in known.items()}
        return {} if self.units < FEWEST_UNITS else {n: (e[0], e[1]) for n, e in ends.items()}

    def around(self, scores: BaseModel, resampled: Mapping[str, Doubles]) -> Intervals:
        """Intervals that hold the `scores`, but for any that would claim certainty."""
        ends = self.intervals(resampled).items()
        wide = (
            (name, low, getattr(scores, name), high) for name, (low, high) in ends if low < high
        )
        return {name: (min(low, score), max(score, high)) for name, low, score, high in wide}

    def _share(self, part: Doubles, whole: Doubles) -> Doubles:
        """A share of 0 or 1 gets half a unit of the opposite, as under Jeffreys' prior."""
        is_none = (part == 0).all(-1, keepdims=True)
        is_all = np.isclose(part, whole, 1e-10, 0).all(-1, keepdims=True)
        extra = self._half_unit * (whole > 0)
        return _ratio(part + is_none * extra, whole + (is_none | is_all) * extra)

    def _sums(self, bins: Ints, count: int, values: np.ndarray | None = None) -> Doubles:
        """The weighted sum of the `values` in each bin: bins x resamples."""
        values = np.ones(len(bins)) if values is None else values.astype(float)
        return np.asarray(
            csr_array((values, (bins, self._units)), (count, self.units)) @ self._weights
        )

    def _auroc(self, scores: Doubles, is_own: np.ndarray) -> Doubles:
        # The others matter only by where they lie among the class's own: between two, or on one.
        levels = np.unique(scores[is_own])
        slots = np.searchsorted(levels, scores, "left") + np.searchsorted(levels, scores, "right")
        count = 2 * len(levels) + 1
        others, own = self._sums(slots + count * is_own, 2 * count).reshape(2, count, -1)
        return _ratio((own * (others.cumsum(0) - others / 2)).sum(0), own.sum(0) * others.sum(0))


def _ratio(part: Doubles, whole: Doubles) -> Doubles:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def _mean_of_known(by_class: Doubles) -> Doubles:
    return _ratio(np.nansum(by_class, 0), np.isfinite(by_class).sum(0))
