"""Temperature scaling on labels that may be wrong, and thresholds for a wanted sensitivity.

Fitted to wrong labels, a temperature makes a model as unsure as the labels are. So the labels are
taken to be the true classes, of which a share went astray, and that share is fitted too. What is
left is calibrated for the true class. It needs logits of samples that the model has not seen.
"""

import numpy as np
from scipy.special import expit, softmax

from noisy_data.schema.task import Ints
from noisy_learning.linear.features import Floats
from noisy_learning.metrics import histograms
from noisy_learning.metrics.counts import Doubles, probabilities_of

TEMPERATURES = 2.0 ** np.linspace(-4, 4, 49)
NOISE_RATES = np.linspace(0, 0.8, 41)
# Where classes overlap, wrong labels and doubt look alike. Noise must then earn its place.
NOISE_COST = 3.0  # nats
TEMPERATURE_SPREAD = 1.0  # of the prior on its logarithm, which holds it near 1 on little data
PRIOR_MISTAKES = 5.0  # for each pair of classes
LEAST_PROBABILITY = 1e-12
SENSITIVITIES = np.arange(1, 200) / 200
FEWEST_POSITIVES = 10  # a class with fewer gets no thresholds


def uniform_mistakes(classes: int) -> Doubles:
    """P(label | class, the label is wrong), as classes x labels."""
    return np.asarray((1 - np.eye(classes)) / (classes - 1))


def counted_mistakes(counts: Floats) -> Doubles:
    """The same, from estimated counts of classes x labels.

    They are smoothed, or on little data the model's own confusions would pass for noise.
    """
    mistakes = (counts + PRIOR_MISTAKES) * (1 - np.eye(len(counts)))
    return np.asarray(mistakes / mistakes.sum(1, keepdims=True))


def losses(logits: Floats, labels: Ints, mistakes: Floats) -> Doubles:
    """The labels' summed log loss, as temperatures x noise rates."""
    by_class = np.ascontiguousarray((logits - logits.max(1, keepdims=True)).T, np.float32)
    astray, rows = mistakes[:, labels].astype(np.float32), []
    for temperature in TEMPERATURES.astype(np.float32):
        odds = np.exp(np.maximum(by_class / temperature, np.float32(np.log(LEAST_PROBABILITY))))
        total = odds.sum(0)
        right, wrong = odds[labels, np.arange(len(labels))] / total, (odds * astray).sum(0) / total
        rates = NOISE_RATES.astype(np.float32)[:, None]
        rows.append(-np.log((1 - rates) * right + rates * wrong).sum(1, dtype=float))
    return np.array(rows)


def fit(summed_losses: Doubles) -> tuple[float, float]:
    """The temperature and the share of wrong labels, as posterior means."""
    costs = summed_losses + (np.log(TEMPERATURES)[:, None] / TEMPERATURE_SPREAD) ** 2 / 2
    costs[:, 1:] += NOISE_COST + np.log(len(NOISE_RATES) - 1)
    posterior = softmax(-costs)
    temperature = np.exp(posterior.sum(1) @ np.log(TEMPERATURES))
    return float(temperature), float(posterior.sum(0) @ NOISE_RATES)


def own_class_histograms(logits: Floats, labels: Ints, mistakes: Floats, rate: float) -> Doubles:
    """For each class, its calibrated log odds among its own samples: classes x bins.

    A sample counts for each class by how likely that is its true one, given its label.
    """
    probabilities, edges = probabilities_of(logits), histograms.even_edges()
    transitions = (1 - rate) * np.eye(len(mistakes)) + rate * mistakes
    shares = np.maximum(probabilities, LEAST_PROBABILITY) * transitions[:, labels].T
    shares /= shares.sum(1, keepdims=True)
    bins = np.searchsorted(edges, histograms.log_odds(probabilities), "right")
    columns = zip(bins.T, shares.T, strict=True)
    return np.array([np.bincount(*column, histograms.BINS) for column in columns])


def thresholds(histogram: Doubles) -> list[float]:
    """The probability that a class's samples reach, for each of the `SENSITIVITIES`, or none."""
    if histogram.sum() < FEWEST_POSITIVES:
        return []
    found = expit(histograms.quantiles(histogram, histograms.even_edges(), 1 - SENSITIVITIES))
    return [float(f"{each:.6g}") for each in found]
