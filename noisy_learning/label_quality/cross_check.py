"""An audit by a network that was trained on the labels, checked by heads that were not.

A network that has fitted a wrong label clears it. So a head may add flags, and never lifts one.
"""

import math
from collections.abc import Callable
from enum import Enum, auto

import numpy as np
from numpy.typing import ArrayLike

from noisy_data.schema.task import Ints
from noisy_learning.label_quality.audit import Verdicts, find_wrong_labels
from noisy_learning.label_quality.held_out import Opinion, kernel_opinion, linear_opinion
from noisy_learning.linear.features import Floats

PART = 10_000  # the most samples that one head is fitted to
FEWEST_SAMPLES, FEWEST_PER_LABEL = 40, 4
FEWEST_IN_CLASS = 10  # below which a head on features knows less of a class than the network
SURE = math.log(9)  # odds of nine to one
CONFIRMED = 0.98  # of the network's sure flags, by a head that is as good
# The errors that a head on the inputs is allowed where it is surer: a count, plus a share.
STRAY_DISPUTES, STRAY_MISSES = (2, 0.01), (3, 0.04)
DISPUTED_IN_ERROR = 0.2  # of its misses there, so that a weak head is allowed more

Judge = Callable[[Floats, Ints, Ints | None], Opinion]


class Basis(Enum):
    """What the verdicts rest on."""

    UNSEEN = auto()  # the network, which was not trained on these samples
    OUTPUTS = auto()  # the network, in which the inputs show no memorised labels
    FEATURES = auto()  # the same, and a head on its penultimate features
    INPUTS = auto()  # a head on the inputs, as the network has memorised labels
    UNCHECKED = auto()  # the network, which may have memorised: the inputs tell too little
    TOO_FEW = auto()  # the network, which may have memorised: no head can be fitted


def cross_check(
    logits: Floats,
    features: Floats | None,
    inputs: Floats,
    labels: Ints,
    groups: Ints | None = None,
) -> tuple[Verdicts, Basis]:
    """Judge one shard's labels. `features` and `inputs` are samples x any width."""
    verdicts, basis = find_wrong_labels(logits, labels), Basis.OUTPUTS
    shuffled = np.random.default_rng(0).permutation(len(labels))
    parts = np.array_split(shuffled, math.ceil(len(labels) / PART))
    rows, predicted = parts[0], logits.argmax(1)  # the first part decides for all
    kinds = len(np.unique(labels[rows]))
    if kinds < 2 or len(rows) < max(FEWEST_SAMPLES, FEWEST_PER_LABEL * kinds):
        return verdicts, Basis.TOO_FEW

    def ask(judge: Judge, of: Floats, part: Ints) -> Opinion:
        return judge(of[part], labels[part], None if groups is None else groups[part])

    def of_all(judge: Judge, of: Floats, first: Opinion) -> Verdicts:
        each = [first.verdicts, *(ask(judge, of, part).verdicts for part in parts[1:])]
        order = shuffled.argsort()
        log_odds = np.concatenate([part.log_odds for part in each])[order]
        return Verdicts(log_odds, np.concatenate([part.suggested for part in each])[order])

    own = verdicts
    if features is not None:
        head = ask(linear_opinion, features, rows)
        sure = own.log_odds[rows] > SURE
        if head.verdicts.flagged[sure].sum() >= CONFIRMED * sure.sum():
            is_known = np.bincount(predicted)[predicted] >= FEWEST_IN_CLASS * len(parts)
            verdicts = _more_suspicious(own, of_all(linear_opinion, features, head), is_known)
            basis = Basis.FEATURES

    head = ask(kernel_opinion, inputs, rows)
    missed = head.is_surer & (head.predicted != labels[rows])
    flagged = head.is_surer & verdicts.flagged[rows]
    disputed = missed & (head.verdicts.log_odds > SURE)
    allowed = _allowance(STRAY_DISPUTES, head) + DISPUTED_IN_ERROR * missed.sum()
    if disputed.sum() > flagged.sum() + allowed and _beats_chance(head, labels[rows]):
        return _more_suspicious(own, of_all(kernel_opinion, inputs, head)), Basis.INPUTS
    # Here the network is far the better model or has memorised, and the shard cannot show which.
    doubted = flagged | (head.is_surer & (predicted[rows] != labels[rows]))
    if missed.sum() - doubted.sum() > max(_allowance(STRAY_MISSES, head), missed.sum() / 2):
        return verdicts, Basis.UNCHECKED
    return verdicts, basis


def _beats_chance(head: Opinion, labels: Ints) -> bool:
    """A head that knows nothing disputes labels too."""
    predicted, given = head.predicted[head.is_surer], labels[head.is_surer]
    by_chance = (np.bincount(given, minlength=labels.max() + 1) / len(given))[predicted]
    spread = np.sqrt((by_chance * (1 - by_chance)).sum())
    return bool((predicted == given).sum() > by_chance.sum() + 2 * spread)


def _allowance(errors: tuple[int, float], head: Opinion) -> float:
    count, share = errors
    return count + share * int(head.is_surer.sum())


def _more_suspicious(own: Verdicts, head: Verdicts, where: ArrayLike = True) -> Verdicts:
    log_odds = np.where(where, np.maximum(own.log_odds, head.log_odds), own.log_odds)
    by_head = (log_odds > 0) & ~own.flagged
    return Verdicts(log_odds, np.where(by_head, head.suggested, own.suggested))
