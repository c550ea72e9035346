"""A client's noise model: the mix of true classes behind each of its labels.

Within a class, samples are taken to look alike whoever holds them and however they are labelled.
The samples under one label at one client are then a mixture of the classes, and EM finds its
weights. That holds whether clients differ in their classes, their labels or their noise.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays
from noisy_learning.linear.features import Floats

EM_STEPS = 12
PRIOR_SAMPLES = 20.0  # weight of the client's general pattern in each label's own mix
SMOOTHING_SAMPLES = 5.0  # weight of uniform noise in each label's pooled mix
TILT_SAMPLES = 1.0  # weight of the pooled class sizes in a client's own
ONE_SIDED_SHARE = 0.004  # of a label's samples: smaller confusions have no direction
COMMON_MISTAKE = 0.4  # the share of a label up to which a one-sided mistake is scaled
MOST_NOISE = 0.35  # the share of all labels up to which one-sided mistakes are scaled
LEAST_CLIENT_ODDS = 0.05  # a plain mistake is found at the cleanest client too
LEAST_EVIDENCE = 2.0  # nats
FIRST_NOISE_RATE = 0.3
UNMIXING_PENALTY = 0.3
LEAST_PROBABILITY = 1e-12
HAS_SIGNAL = "has_signal"  # only in a private head's arrays: whether the classes stand out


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
    mix = usual = pooled[present]
    tilt, right_odds = np.ones(len(pooled)), 1.0
    for _ in range(EM_STEPS):
        likelihoods = np.einsum("ik,ik->i", by_sample, mix.astype(np.float32).take(position, 0))
        counts = mix * (csr_array((1 / likelihoods[order], order, starts)) @ by_sample)
        counts *= (sizes / counts.sum(1))[:, None]  # long float32 sums drift
        # A few numbers bend the pooled mix to this client: the size of each class here, and its
        # odds of a right label. A small shard can tell those, but not a whole matrix.
        for _ in range(2):
            pattern = _bent(usual, tilt, right_odds, own)
            tilt *= (counts.sum(0) + TILT_SAMPLES) / (sizes @ pattern + TILT_SAMPLES * tilt)
            seen, expected = counts[own].sum(), sizes @ _bent(usual, tilt, right_odds, own)[own]
            right_odds *= (seen + 1) / (expected + 1)
            right_odds *= (len(labels) - expected + 1 / right_odds) / (len(labels) - seen + 1)
        mix = _smoothed(counts, _bent(usual, tilt, right_odds, own), PRIOR_SAMPLES, own)
    posterior = by_sample * mix.astype(np.float32).take(position, 0)
    likelihoods = posterior.sum(1)
    joint = np.zeros_like(pooled)
    joint[present] = counts
    return posterior / likelihoods[:, None], joint, float(np.log(likelihoods).sum(dtype=float))


def _bent(mix: Floats, tilt: Floats, right_odds: float, own: tuple[Ints, Ints]) -> Floats:
    bent = mix * tilt
    bent[own] *= right_odds
    return np.asarray(bent / bent.sum(1, keepdims=True))


def _smoothed(counts: Floats, prior: Floats, weight: float, own: tuple[Ints, Ints]) -> Floats:
    """Each label's counts as shares, shrunk to the prior's.

    Every kind of mistake gives up one sample to the other kinds (absolute discounting). Otherwise
    a sample that the head misjudges would be its own evidence that such mistakes are made.
    """
    given_up, mistakes = np.minimum(counts, 1), prior.copy()
    given_up[own] = mistakes[own] = 0
    mistakes /= np.maximum(mistakes.sum(1, keepdims=True), LEAST_PROBABILITY)
    counts = counts - given_up + given_up.sum(1, keepdims=True) * mistakes + weight * prior
    return np.asarray(counts / counts.sum(1, keepdims=True))


def one_sided_odds(mix: Floats, label_counts: Floats) -> Floats:
    """A factor of at least 1 on the odds of each mistake (labels x classes).

    The head confuses two classes in both directions. A confusion that runs one way is a habit of
    the annotators, and the head has learnt most of it, so only its plainest cases were counted.
    The more mistakes were counted already, the fewer are added.
    """
    joint = mix * label_counts[:, None] + 2 + ONE_SIDED_SHARE * label_counts.mean()
    room = COMMON_MISTAKE / np.maximum(mix, LEAST_PROBABILITY)
    extra = np.maximum(np.minimum((joint / joint.T) ** 2, room) - 1, 0)
    added = label_counts @ (extra * mix).sum(1) / label_counts.sum()
    allowed = max(MOST_NOISE - _noise_rate(mix * label_counts[:, None]), 0)
    return np.asarray(1 + extra * min(allowed / max(added, LEAST_PROBABILITY), 1))


def clean_client_odds(joint: Floats, mix: Floats, label_counts: Floats) -> Floats:
    """A factor of at most 1 on the odds of each mistake at the client that counted `joint`.

    The head has learnt from everyone's wrong labels. Where it disagrees with a client that is much
    cleaner than the rest, the fault is mostly its own.
    """
    pooled_rate = max(_noise_rate(mix * label_counts[:, None]), LEAST_PROBABILITY)
    odds = np.full_like(mix, np.clip((_noise_rate(joint) / pooled_rate) ** 2, LEAST_CLIENT_ODDS, 1))
    np.fill_diagonal(odds, 1)
    return odds


def _noise_rate(joint: Floats) -> float:
    return float(1 - joint.trace() / joint.sum())


def can_tell(judge: Arrays) -> bool:
    """Whether ridge predicts unseen labels better than their shares alone do."""
    if HAS_SIGNAL in judge:
        return bool(judge[HAS_SIGNAL])
    counts = judge["label_counts"]
    gain = entr(counts / counts.sum()).sum() - judge.get("loss", np.inf)
    return bool(counts.sum() * gain > LEAST_EVIDENCE)


def pooled_mix(joint: Floats, label_counts: Floats) -> Floats:
    """P(class | label) over all clients, from their summed counts (labels x classes)."""
    rate = (joint.sum() - joint.trace() + 1) / (joint.sum() + 2)
    prior, every = uniform_noise(label_counts, rate), np.arange(len(joint))
    return _smoothed(joint, prior, SMOOTHING_SAMPLES, (every, every))


def unmixed(mix: Floats, label_counts: Floats) -> tuple[Floats, Floats]:
    """The map from scores for labels to scores for classes, and the classes' sizes.

    Ridge predicts labels, so its scores are the classes' mixed by the transition matrix. The
    inverse is damped, since it also magnifies their error.
    """
    joint = mix * label_counts[:, None]
    transitions = joint / np.maximum(joint.sum(0), LEAST_PROBABILITY)
    damping = UNMIXING_PENALTY * np.square(transitions).sum() / (label_counts > 0.5).sum()
    inverse = np.linalg.solve(transitions @ transitions.T + damping * np.eye(len(mix)), transitions)
    return (1 + UNMIXING_PENALTY) * inverse, joint.sum(0)


def uniform_noise(label_counts: Floats, rate: float = FIRST_NOISE_RATE) -> Floats:
    """A label that nobody trained on is believed, and no other label stands for its class."""
    held = label_counts > 0.5
    mix = (1 - rate) * np.eye(len(held)) + rate * np.outer(held, held) / held.sum()
    return np.asarray(mix / mix.sum(1, keepdims=True))
