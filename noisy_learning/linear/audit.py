"""Which labels are probably wrong, by a ridge head that was not fitted to the label in question."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays
from noisy_learning.linear.client import true_class_posterior
from noisy_learning.linear.features import Floats
from noisy_learning.linear.noise import HAS_SIGNAL, can_tell
from noisy_learning.linear.private import with_own_noise

EXPECTED_RECALL = 0.93
THRESHOLDS = 0.3, 0.7  # of the probability of a wrong label: the lowest and the highest in use


@dataclass(frozen=True)
class Audit:
    """One entry for each sample, in the order given."""

    wrong: Floats  # the probability that the label is wrong
    probabilities: Floats  # of each true class, given the sample and its label
    flagged: NDArray[np.bool_]
    suggested: Ints  # the likeliest other class if flagged, else the label


def audit(features: Floats, labels: Ints, judge: Arrays, trained_on: bool) -> Audit:
    """Judge one client's labels. None is flagged unless `can_tell(judge)`.

    Args:
        features: samples x width, as in training.
        labels: the given labels.
        judge: the arrays that `judge(state)` gave at the end of training.
        trained_on: whether these very samples and labels were summed in the `moments` exchange.
            Then each sample's own part is taken out of the head before it is judged.
    """
    request = judge | {"fitted": np.array(trained_on)}
    if HAS_SIGNAL in judge:
        request = with_own_noise(features, labels, request)
    probabilities = true_class_posterior(features, labels, request, {})
    others = probabilities.copy()
    others[np.arange(len(labels)), labels] = 0
    wrong = np.minimum(others.sum(1, dtype=float), 1)
    flagged = (wrong >= _threshold(wrong)) & can_tell(judge)
    return Audit(wrong, probabilities, flagged, np.where(flagged, others.argmax(1), labels))


def _threshold(wrong: Floats) -> float:
    """Where the list holds most of the expected mistakes.

    If most mistakes are plain, the doubtful labels add few more, and many needless looks. If few
    are plain, the doubtful ones are needed.
    """
    ranked = np.sort(wrong)[::-1]
    found = np.cumsum(ranked)
    return float(np.clip(ranked[np.searchsorted(found, EXPECTED_RECALL * found[-1])], *THRESHOLDS))
