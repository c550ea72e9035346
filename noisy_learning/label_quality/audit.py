"""Which of a client's labels are probably wrong, from a model's logits and nothing else."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from noisy_data.schema.task import Ints

Floats = NDArray[np.float64]

SURE_SHARE = 0.5  # of each predicted class: the samples whose labels show how it goes wrong
PRIOR_SAMPLES = 10.0  # weight of the client's overall noise rate in each class's own
FITTED_CELLS = 200_000  # samples x classes
FEWEST_FITTED = 2000
BLOCK = 8192


@dataclass(frozen=True)
class Verdicts:
    """One entry for each sample, in the order given."""

    log_odds: Floats  # that the label is wrong; it ranks where `scores` rounds to 0 or 1
    suggested: Ints  # the likeliest other class if flagged, else the label
    chosen: NDArray[np.bool_] | None = None  # the flags, unless they are where wrong is likelier

    @property
    def scores(self) -> Floats:
        return np.asarray(np.exp(-np.logaddexp(0, -self.log_odds)))

    @property
    def flagged(self) -> NDArray[np.bool_]:
        return self.log_odds > 0 if self.chosen is None else self.chosen

    def most_suspect_first(self) -> Ints:
        return np.argsort(-self.log_odds, kind="stable")


def find_wrong_labels(logits: NDArray[np.floating], labels: Ints) -> Verdicts:
    """Weigh the model's opinion of each sample against how this client's labels go wrong.

    It can be trusted as far as the model has learnt the classes without memorising the labels.
    """
    log_flips = np.log(flip_rates(logits, labels))
    sharpness, mix = _calibration(logits, labels, log_flips)
    log_odds, others = [], []
    for start in range(0, len(labels), BLOCK):
        given = labels[start : start + BLOCK]
        joint = sharpness * logits[start : start + BLOCK].astype(float) + mix + log_flips.T[given]
        own = joint[np.arange(len(given)), given]
        joint[np.arange(len(given)), given] = -np.inf
        log_odds.append(logsumexp(joint, axis=1) - own)
        others.append(joint.argmax(1))
    odds = np.concatenate(log_odds)
    return Verdicts(odds, np.where(odds > 0, np.concatenate(others), labels))


def flip_rates(logits: NDArray[np.floating], labels: Ints) -> Floats:
    """P(label | class), counted on the samples of which the model is surest."""
    classes, predicted = logits.shape[1], logits.argmax(1)
    sureness = logits.max(1) - logsumexp(logits, axis=1)
    counts = np.zeros((classes, classes))
    for each in np.unique(predicted):
        rows = np.flatnonzero(predicted == each)
        sure = rows[sureness[rows] >= np.quantile(sureness[rows], 1 - SURE_SHARE)]
        counts[each] = np.bincount(labels[sure], minlength=classes)
    wrong = (counts.sum() - counts.trace() + 0.5) / (counts.sum() + 1)
    prior = np.where(np.eye(classes), 1 - wrong, wrong / max(classes - 1, 1))
    counts += PRIOR_SAMPLES * prior
    return np.asarray(counts / counts.sum(1, keepdims=True))


def _calibration(
    logits: NDArray[np.floating], labels: Ints, log_flips: Floats
) -> tuple[float, Floats]:
    """The scale and the shifts of the logits under which the given labels are likeliest.

    The scale undoes over- or underconfidence, and the shifts bring in this client's class mix.
    """
    classes = logits.shape[1]
    fitted = max(FEWEST_FITTED, FITTED_CELLS // classes)
    rows = np.random.default_rng(0).permutation(len(labels))[:fitted]
    log_p, evidence = log_softmax(logits[rows].astype(float), axis=1), log_flips.T[labels[rows]]

    def loss_and_slope(values: Floats) -> tuple[float, Floats]:
        sharpness = np.exp(values[0])
        prior = log_softmax(sharpness * log_p + values[1:], axis=1)
        pull = np.exp(prior) - softmax(prior + evidence, axis=1)
        slope = np.r_[sharpness * (pull * log_p).sum(), pull.sum(0)]
        # A unit normal prior on each value keeps a client of ten samples near the plain model.
        return values @ values / 2 - logsumexp(prior + evidence, axis=1).sum(), slope + values

    bounds = [(-4, 4), *[(None, None)] * classes]
    best = minimize(loss_and_slope, np.zeros(classes + 1), jac=True, bounds=bounds).x
    return float(np.exp(best[0])), best[1:]
