"""Ridge regression on one-hot labels from pooled sums, and its exact leave-one-out scores."""

import numpy as np

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays
from noisy_learning.linear.features import Floats, centred_blocks, one_hot, symmetric

PENALTIES = np.logspace(-3, 3, 13)  # times the mean squared norm of a centred sample
USUAL_PENALTY = 7  # the index that serves until one is chosen
LEAST_SLACK = 1e-4  # of 1 - leverage, which is positive only for samples in the Gram matrix
TINY = 1e-12


def pooled_scatter(moments: Arrays, gram: Floats | None) -> Floats:
    """The centred Gram matrix of all samples in `moments`, from the upper triangle `gram`.

    What absent or refusing clients left out is estimated. Its diagonal is known, and its
    correlations are taken from the others' samples and from the class means.
    """
    counts, sums = moments["counts"], moments["class_sums"]
    mean = sums.sum(0) / counts.sum()
    scatter = np.zeros((len(mean), len(mean))) if gram is None else symmetric(gram)
    spread = moments["squares"] - counts.sum() * mean**2
    missing = spread - scatter.diagonal()
    missing[missing < 1e-5 * moments["squares"]] = 0  # rounding
    offsets = sums - np.outer(counts, mean)
    between = offsets.T @ (offsets / np.maximum(counts, 1)[:, None])
    pattern = scatter + between + np.diag(np.maximum(missing - between.diagonal(), 0))
    scale = np.sqrt(missing / np.maximum(pattern.diagonal(), TINY))
    return np.asarray(scatter + pattern * np.outer(scale, scale))


def decompose(moments: Arrays, scatter: Floats, width: int) -> Arrays:
    """What gives the ridge head on the first `width` inputs at any penalty."""
    counts, sums = moments["counts"], moments["class_sums"][:, :width]
    centre = sums.sum(0) / counts.sum()
    spectrum, basis = np.linalg.eigh(scatter[:width, :width])
    spectrum = np.maximum(spectrum, 0)
    return {
        "label_counts": counts,
        "centre": centre.astype(np.float32),
        "basis": np.ascontiguousarray(basis, np.float32),
        "spectrum": spectrum,
        "penalties": PENALTIES * max(spectrum.sum() / counts.sum(), TINY),
        "projected_sums": (basis.T @ (sums - np.outer(counts, centre)).T).astype(np.float32),
    }


def at_penalty(ridge: Arrays, choice: int) -> Arrays:
    rotated = ridge["projected_sums"] / (ridge["spectrum"] + ridge["penalties"][choice])[:, None]
    return {
        "choice": np.array(choice),
        "weights": (ridge["basis"] @ rotated).astype(np.float32),
    }


def score_norm(ridge: Arrays, weights: Floats) -> float:
    """The root mean square norm of the scores that `weights` give."""
    squares = ridge["spectrum"] @ np.square(ridge["basis"].T @ weights).sum(1)
    return max(float(np.sqrt(squares / ridge["label_counts"].sum())), 1e-6)


def discriminant(ridge: Arrays, unmixing: Floats, class_counts: Floats) -> Arrays:
    """The affine map from ridge's scores to logits, up to a temperature.

    Ridge's own scores hide a class that lies between two others, and favour large classes. So
    each is measured from half of what its class's unseen samples score, as in discriminant
    analysis, and small classes are scaled up: only half way, since their error grows too.
    `unmixing` (labels x classes) turns sums over labels into sums over classes.
    """
    counts, spectrum = ridge["label_counts"], ridge["spectrum"]
    leverage = (spectrum / (spectrum + ridge["penalties"][ridge["choice"]])).sum() / counts.sum()
    fitted = ridge["projected_sums"].T @ (ridge["basis"].T @ ridge["weights"])
    own_labels = np.diag(counts) - np.outer(counts, counts) / counts.sum()
    held_out = (fitted - leverage * own_labels) / max(1 - leverage, LEAST_SLACK)
    held, sizes = class_counts > TINY, np.maximum(class_counts, 1)
    own_scores = np.maximum((unmixing * (held_out @ unmixing)).sum(0) / sizes, 0)
    scales = held * np.sqrt(counts.sum() / held.sum() / sizes)
    return {
        "unmixing": (unmixing * scales).astype(np.float32),
        "offsets": (-own_scores * scales / 2).astype(np.float32),
        "log_shares": np.log(np.maximum(class_counts / class_counts.sum(), TINY)),
    }


def leverages_and_errors(features: Floats, labels: Ints, ridge: Arrays) -> tuple[Floats, Floats]:
    """For each penalty: the samples' leverages, and their summed leave-one-out squared error."""
    shrinkage = (1 / np.add.outer(ridge["spectrum"], ridge["penalties"])).astype(np.float32)
    counts = ridge["label_counts"]
    shares = (counts / counts.sum()).astype(np.float32)
    heads = np.hstack([ridge["projected_sums"] * each[:, None] for each in shrinkage.T])
    leverages = np.zeros((len(labels), len(PENALTIES)), np.float32)
    errors = np.zeros(len(PENALTIES))
    for rows, block in centred_blocks(features, ridge):
        rotated = block @ ridge["basis"]
        if ridge["fitted"]:
            leverages[rows] = np.square(rotated) @ shrinkage + 1 / counts.sum()
        residuals = (rotated @ heads).reshape(len(block), len(PENALTIES), -1)
        residuals += (shares - one_hot(labels[rows], len(counts)))[:, None]
        squares = np.einsum("ipk,ipk->ip", residuals, residuals)
        errors += (squares / np.maximum(1 - leverages[rows], LEAST_SLACK) ** 2).sum(0)
    return leverages, errors


def held_out_scores(features: Floats, labels: Ints, ridge: Arrays, leverages: Floats) -> Floats:
    """Each sample's prediction less the label shares, both as they would be without that sample."""
    scores: Floats = np.empty((len(labels), len(ridge["label_counts"])), np.float32)
    for rows, block in centred_blocks(features, ridge):
        scores[rows] = block @ ridge["weights"]
    if ridge["fitted"]:
        total = float(ridge["label_counts"].sum())
        leverage = leverages[:, ridge["choice"], None]
        own = one_hot(labels, scores.shape[1]) - (ridge["label_counts"] / total).astype(np.float32)
        scores = (scores - leverage * own) / np.maximum(1 - leverage, LEAST_SLACK)
        scores += own / max(total - 1, 1)
    return scores
