"""AUROC from histograms of each class's log odds, which add up over clients.

Only two samples in the same bin cannot be ranked, so the histograms bound their own error. Where
that is too large, as when a model gives all samples nearly one score, the bins are drawn again.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from noisy_data.schema.task import Ints
from noisy_learning.metrics.counts import Doubles

BINS = 256
USUAL_LOG_ODDS, MOST_LOG_ODDS = 12.0, 750.0  # no float64 probability lies beyond the second
TOLERANCE = 0.004  # of any class's AUROC
MOST_PASSES = 4  # true ties share a bin however it is drawn, and count half, as they should


def log_odds(probabilities: Doubles) -> Doubles:
    return np.asarray(logit(probabilities).clip(-MOST_LOG_ODDS, MOST_LOG_ODDS))


def even_edges() -> Doubles:
    """The edges between bins. The first bin and the last are open."""
    return np.linspace(-USUAL_LOG_ODDS, USUAL_LOG_ODDS, BINS - 1)


def histograms(probabilities: Doubles, labels: Ints, edges: Doubles) -> NDArray[np.int32]:
    """Classes x 2 x bins: the samples of other classes, and its own. `edges` has a row a class."""
    counts = np.empty((len(edges), 2 * BINS), np.int32)
    for own, (column, between) in enumerate(zip(probabilities.T, edges, strict=True)):
        bins = np.searchsorted(between, log_odds(column), "right")
        counts[own] = np.bincount(bins + BINS * (labels == own), minlength=2 * BINS)
    return counts.reshape(-1, 2, BINS)


def aurocs(counts: Doubles) -> list[float | None]:
    others, own = _shares(counts)
    areas = (own * (others.cumsum(1) - others / 2)).sum(1).clip(0, 1)
    known = counts.sum(2).min(1) > 0
    return [float(area) if is_known else None for area, is_known in zip(areas, known, strict=True)]


def worst_error(counts: Doubles) -> float:
    others, own = _shares(counts)
    return float((own * others).sum(1).max() / 2)


def redrawn(counts: Doubles, edges: Doubles) -> Doubles:
    """Edges that part each class's samples evenly, its own and the others counting half each."""
    levels = np.arange(1, BINS) / BINS
    rows = zip(np.add(*_shares(counts)), edges, strict=True)
    return np.array([quantiles(*row, levels) for row in rows])


def quantiles(counts: Doubles, edges: Doubles, levels: Doubles) -> Doubles:
    """The log odds below which each of the `levels` of one histogram lies, if it is not empty."""
    below, bounds = np.r_[0, counts.cumsum()], np.r_[-MOST_LOG_ODDS, edges, MOST_LOG_ODDS]
    return np.asarray(np.interp(levels * below[-1], below, bounds))


def _shares(counts: Doubles) -> tuple[Doubles, Doubles]:
    shares = counts / np.maximum(counts.sum(2, keepdims=True), 1)
    return shares[:, 0], shares[:, 1]
