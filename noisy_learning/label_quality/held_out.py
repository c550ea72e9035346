"""Verdicts from a ridge head that is fitted to one shard, less the label that it judges."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from noisy_data.schema.task import Ints
from noisy_learning.label_quality.audit import Verdicts
from noisy_learning.linear import pooled, ridge, server
from noisy_learning.linear.audit import audit
from noisy_learning.linear.features import Floats
from noisy_learning.linear.groups import group_scores, with_groups

LANDMARKS = 512
LEAST_EIGENVALUE = 1e-4
LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Opinion:
    """One entry for each sample. Only the verdicts have weighed the sample's own label."""

    verdicts: Verdicts
    predicted: Ints
    is_surer: NDArray[np.bool_]  # in the surer half of its predicted class


def linear_opinion(features: Floats, labels: Ints, groups: Ints | None = None) -> Opinion:
    """Judge by leave-one-out. The head knows only the classes that occur among the labels."""
    present, given = np.unique(labels, return_inverse=True)
    if len(present) == 1:
        cleared = Verdicts(np.full(len(labels), -np.inf), labels)
        return Opinion(cleared, labels, np.zeros(len(labels), bool))
    start = server.start(1, features.shape[1], len(present))
    state = pooled.train(start, [(features, given)], until="gradient", groups=groups)
    head = with_groups(server.judge(state), groups)
    others = audit(features, given, head, trained_on=True).probabilities + LEAST_PROBABILITY
    own = np.arange(len(given)), given
    right, others[own] = others[own], 0
    log_odds = np.log(others.sum(1, dtype=float) / right)
    verdicts = Verdicts(log_odds, np.where(log_odds > 0, present[others.argmax(1)], labels))

    head["fitted"] = np.array(True)
    if groups is None:
        leverages, _ = ridge.leverages_and_errors(features, given, head)
        scores = ridge.held_out_scores(features, given, head, leverages)
    else:
        scores = group_scores(features, given, head)
    scores += head["label_counts"] / len(given)
    return Opinion(verdicts, present[scores.argmax(1)], _surer_half(scores))


def kernel_opinion(inputs: Floats, labels: Ints, groups: Ints | None = None) -> Opinion:
    """The same with a Gaussian kernel, for inputs such as pixels where classes are not linear."""
    return linear_opinion(_kernel_features(inputs), labels, groups)


def _kernel_features(inputs: Floats) -> Floats:
    """Nyström's approximation, at the width of the mean squared distance. It reads no label."""
    centred = inputs - inputs.mean(0)
    centred /= np.sqrt(2 * centred.var(0, dtype=float).sum()) or 1
    landmarks = np.random.default_rng(0).permutation(len(inputs))[:LANDMARKS]
    norms = np.square(centred).sum(1)
    kernel = np.exp(2 * centred @ centred[landmarks].T - norms[:, None] - norms[landmarks])
    spectrum, basis = np.linalg.eigh(kernel[landmarks].astype(float))
    kept = spectrum > LEAST_EIGENVALUE
    return np.asarray(kernel @ (basis[:, kept] / np.sqrt(spectrum[kept])).astype(np.float32))


def _surer_half(scores: Floats) -> NDArray[np.bool_]:
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    margins, predicted = best - second, scores.argmax(1)
    medians = np.zeros(scores.shape[1])
    for each in np.unique(predicted):
        medians[each] = np.median(margins[predicted == each])
    return np.asarray(margins > medians[predicted])
