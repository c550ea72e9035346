"""A client's noise model: the mix of true classes behind each of its labels.

Within a class, samples are taken to look alike whoever holds them and however they are labelled.
The samples under one label at one client are then a mixture of the classes, and EM finds its
weights. That holds whether clients differ in their classes, their labels or their care.
"""

import numpy as np
from scipy.sparse import csr_array

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays
from noisy_learning.linear.features import Floats

EM_STEPS = 12
PRIOR_SAMPLES = 20.0  # weight of the client's general pattern in each label's own mix
SMOOTHING_SAMPLES = 5.0  # weight of uniform noise in each label's pooled mix
FIRST_NOISE_RATE = 0.3
UNMIXING_PENALTY = 0.3
LEAST_PROBABILITY = 1e-12


def class_probabilities(scores: Floats, log_shares: Floats, temperature: float) -> Floats:
    """The softmax of scores (samples x classes), as classes x samples: sums run faster so."""
    logits = np.multiply(scores.T, np.float32(temperature), order="C")
    logits += log_shares[:, None].astype(np.float32)
    logits -= logits.max(0)
    probabilities = np.exp(np.maximum(logits, np.log(LEAST_PROBABILITY), out=logits), out=logits)
    return np.asarray(probabilities / probabilities.sum(0))


def fit_noise(ratios: Floats, labels: Ints, pooled: Floats) -> tuple[Floats, Floats, float]:
    """Fit P(class | label) at one client.

    Args:
        ratios: classes x samples, p(sample | class) / p(sample) by a model that never saw it.
        labels: the given labels.
        pooled: labels x classes, P(class | label) over all clients.

    Returns:
        P(class | sample, label) as samples x classes, its sums for each label (labels x classes),
        and the log-likelihood.
    """
    present, position, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    own = (np.arange(len(present)), present)
    by_sample = np.ascontiguousarray(ratios.T)
    order = np.argsort(position, kind="stable")
    starts = np.r_[0, np.cumsum(sizes)]
    mix = pattern = pooled[present]
    for _ in range(EM_STEPS):
        likelihoods = np.einsum("ik,ik->i", by_sample, mix.astype(np.float32).take(position, 0))
        counts = mix * (csr_array((1 / likelihoods[order], order, starts)) @ by_sample)
        pattern = _rescaled(pattern, counts, own)
        mix = (counts + PRIOR_SAMPLES * pattern) / (sizes[:, None] + PRIOR_SAMPLES)
    posterior = by_sample * mix.astype(np.float32).take(position, 0)
    likelihoods = posterior.sum(1)
    joint = np.zeros_like(pooled)
    joint[present] = counts
    return posterior / likelihoods[:, None], joint, float(np.log(likelihoods).sum(dtype=float))


def _rescaled(pattern: Floats, counts: Floats, own: tuple[Ints, Ints]) -> Floats:
    """Move the pooled pattern towards this client's class sizes and its share of right labels.

    These few numbers can be learnt from a small shard, where a whole matrix cannot.
    """
    sizes, total = counts.sum(1), counts.sum()
    for _ in range(2):
        pattern = pattern * (counts.sum(0) + 1) / (sizes @ pattern + 1)
        pattern /= pattern.sum(1, keepdims=True)
        seen, expected = counts[own].sum(), sizes @ pattern[own]
        pattern[own] *= (seen + 1) / (expected + 1) * (total - expected + 1) / (total - seen + 1)
        pattern /= pattern.sum(1, keepdims=True)
    return pattern


def first_guess(label_counts: Floats) -> Arrays:
    """Scores as they are, and noise that favours no class."""
    return {
        "unmixing": np.eye(len(label_counts), dtype=np.float32),
        "log_shares": _log_shares(label_counts),
        "pooled_mix": _uniform_noise(label_counts > 0.5, FIRST_NOISE_RATE),
    }


def pooled_mix(joint: Floats, label_counts: Floats) -> Floats:
    """P(class | label) over all clients, from their summed counts (labels x classes)."""
    rate = (joint.sum() - joint.trace() + 1) / (joint.sum() + 2)
    counts = joint + SMOOTHING_SAMPLES * _uniform_noise(label_counts > 0.5, rate)
    return np.asarray(counts / counts.sum(1, keepdims=True))


def unmixed(mix: Floats, label_counts: Floats) -> Arrays:
    """The map from scores for labels to scores for classes, and the classes' shares.

    Ridge predicts labels, so its scores are the classes' mixed by the transition matrix. The
    inverse is damped, since it also magnifies their error.
    """
    joint = mix * label_counts[:, None]
    transitions = joint / np.maximum(joint.sum(0), LEAST_PROBABILITY)
    damping = UNMIXING_PENALTY * np.square(transitions).sum() / (label_counts > 0.5).sum()
    inverse = np.linalg.solve(transitions @ transitions.T + damping * np.eye(len(mix)), transitions)
    return {"unmixing": inverse.astype(np.float32), "log_shares": _log_shares(joint.sum(0))}


def _uniform_noise(held: Floats, rate: float) -> Floats:
    """A label that nobody trained on is believed, and no other label stands for its class."""
    mix = (1 - rate) * np.eye(len(held)) + rate * np.outer(held, held) / held.sum()
    return np.asarray(mix / mix.sum(1, keepdims=True))


def _log_shares(counts: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(counts / counts.sum(), LEAST_PROBABILITY)))
