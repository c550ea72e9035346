"""The linear head under differential privacy: ridge regression from one noised sum.

See Mehta et al., "Differentially Private Image Classification from Features". The penalty follows
from the noise, and a second, small sum chooses the temperature.
"""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import softmax

from noisy_data.schema.task import Ints, Task
from noisy_learning.arrays import Arrays
from noisy_learning.linear import ridge
from noisy_learning.linear.client import class_scores
from noisy_learning.linear.features import Floats, centred_blocks, one_hot, spline_knots, symmetric
from noisy_learning.linear.noise import HAS_SIGNAL, class_probabilities, fit_noise, uniform_noise

# Each part's share of the squared sensitivity, for a sample of the usual length.
SHARES = {"gram": 0.45, "class_sums": 0.52, "counts": 0.03}
NOISE_PENALTY = 1.5  # times half the largest eigenvalue of the Gram matrix's noise
EVIDENCE = 3.0  # deviations by which the classes must differ more than chance makes them
TEMPERATURES = 2.0 ** np.arange(-1, 5)  # over the typical norm of the scores
USUAL_TEMPERATURE = 2.0  # until one is chosen
SHARPENINGS = 2.0 ** np.linspace(0, 2, 5)
STEEPEST = 1.5  # the root mean square of one sample's slopes, in the same unit


def usual_length(task: Task) -> float:
    """Of a sample's features. Each column, pixel or coordinate has a mean square of about 1."""
    return float(np.sqrt(len(task.columns) or np.prod(task.shape)))


def sums_like(width: int, classes: int) -> Arrays:
    return {
        "gram": np.zeros(width * (width + 1) // 2),
        "class_sums": np.zeros((classes, width)),
        "counts": np.zeros(classes),
    }


def clipped_sums(features: Floats, labels: Ints, classes: int, length: float) -> Arrays:
    """The Gram matrix's upper triangle, class sums and label counts, of joint L2 sensitivity 1.

    A sample that is longer than `length` is not shortened, but weighs less in all three. The fit is
    then weighted least squares, which holds for samples as they are.
    """
    width = features.shape[1]
    sums, gram = sums_like(width, classes), np.zeros((width, width))
    plain = spline_knots(width, ()) | {"centre": np.zeros(width)}
    for rows, block in centred_blocks(features, plain):
        is_finite = np.isfinite(block).all(1)
        block, targets = block[is_finite] / length, one_hot(labels[rows][is_finite], classes)
        squares = np.einsum("ij,ij->i", block, block)
        sizes = SHARES["gram"] * squares**2 + SHARES["class_sums"] * squares + SHARES["counts"]
        weights = np.maximum(sizes, 1)[:, None] ** -0.5
        gram += block.T @ (weights * block)
        sums["class_sums"] += (weights * targets).T @ block
        sums["counts"] += (weights * targets).sum(0)
    sums["gram"] = gram[np.triu_indices(width)] * _triangle_scales(width)
    return {name: each * SHARES[name] ** 0.5 for name, each in sums.items()}


def solve(noised: Arrays, deviation: float, length: float, penalty: float | None = None) -> Arrays:
    """The arrays that `head` and `audit` take.

    Args:
        noised: the sum of all clients' `clipped_sums`.
        deviation: of the noise in each of its entries.
        length: as given to `clipped_sums`.
        penalty: ridge's. By default it follows from the noise.
    """
    units = {"gram": length**2, "class_sums": length, "counts": 1.0}
    scales = {name: units[name] / share**0.5 for name, share in SHARES.items()}
    sums = {name: noised[name] * scale for name, scale in scales.items()}
    errors = {name: deviation * scale for name, scale in scales.items()}
    width = sums["class_sums"].shape[1]
    counts = np.maximum(sums["counts"], max(errors["counts"] / 2, 0.5))
    centre = sums["class_sums"].sum(0) / counts.sum()
    gram = symmetric(sums["gram"] / _triangle_scales(width))
    spectrum, basis = np.linalg.eigh(gram - counts.sum() * np.outer(centre, centre))
    entry_error = errors["gram"] / 2**0.5
    usual = ridge.PENALTIES[ridge.USUAL_PENALTY]
    penalty = penalty or usual * length**2 + NOISE_PENALTY * entry_error * width**0.5
    known = spline_knots(width, ()) | {
        "label_counts": counts,
        "centre": centre.astype(np.float32),
        "basis": np.ascontiguousarray(basis, np.float32),
        "spectrum": _denoised(spectrum, entry_error),
        "penalties": ridge.PENALTIES * penalty / usual,
        "projected_sums": ((sums["class_sums"] - np.outer(counts, centre)) @ basis).T,
        "pooled_mix": uniform_noise(counts),
        "mass": counts / counts.sum(),
        "log_shares": np.log(counts / counts.sum()),
    }
    known["projected_sums"] = known["projected_sums"].astype(np.float32)
    known |= ridge.at_penalty(known, ridge.USUAL_PENALTY)
    return known | _discriminant(known, errors["class_sums"], errors["counts"])


def clipped_slopes(features: Floats, labels: Ints, known: Arrays) -> Arrays:
    """The slope of the leave-one-out log loss at each temperature, of L2 sensitivity 1."""
    scores = class_scores(features, labels, known | {"fitted": np.array(True)}, {}).astype(float)
    scores /= known["score_norm"]
    logits = np.multiply.outer(TEMPERATURES, scores) + known["log_shares"]
    slopes = (softmax(logits, axis=2) * scores).sum(2) - scores[np.arange(len(labels)), labels]
    slopes = slopes[:, np.isfinite(slopes).all(0)] / (STEEPEST * len(TEMPERATURES) ** 0.5)
    return {"slopes": (slopes / np.maximum(np.linalg.norm(slopes, axis=0), 1)).sum(1)}


def with_temperature(known: Arrays, noised: Arrays) -> Arrays:
    """At the loss's minimum, by the sum of all clients' `clipped_slopes`."""
    rising = isotonic_regression(noised["slopes"]).x
    sharpness = np.exp(np.interp(0, rising, np.log(TEMPERATURES)))
    return known | {"temperature": np.array(sharpness / known["score_norm"])}


def with_own_noise(features: Floats, labels: Ints, judge: Arrays) -> Arrays:
    """For an audit: the noise model that this shard alone suggests, as none was pooled.

    Wrong labels make the head look less sure than it is, so higher temperatures are tried.
    """
    scores, counts, fits = class_scores(features, labels, judge, {}), judge["label_counts"], []
    for temperature in judge["temperature"] * SHARPENINGS:
        ratios = class_probabilities(scores, judge["log_shares"], temperature)
        ratios /= judge["mass"][:, None]
        _, joint, likelihood = fit_noise(ratios, labels, judge["pooled_mix"])
        fits.append(
            (likelihood, temperature, (joint.sum() - joint.trace() + 1) / (joint.sum() + 2))
        )
    _, temperature, rate = max(fits)
    return judge | {"temperature": temperature, "pooled_mix": uniform_noise(counts, rate)}


def head(known: Arrays) -> tuple[Floats, Floats]:
    """The weight (classes x features) and the bias."""
    weight = known["temperature"] * (known["weights"] @ known["unmixing"]).T
    bias = known["log_shares"] + known["temperature"] * known["offsets"] - weight @ known["centre"]
    return weight.astype(np.float32), bias.astype(np.float32)


def _triangle_scales(width: int) -> Floats:
    """With these the upper triangle has the norm of the whole matrix, and so the least noise."""
    rows, columns = np.triu_indices(width)
    return np.where(rows == columns, 1, 2**0.5)


def _denoised(spectrum: Floats, entry_error: float) -> Floats:
    """Noise pushes eigenvalues apart, and this draws them together again.

    See Bun et al., "Rotational Invariant Estimator for General Noisy Matrices".
    """
    gaps = np.subtract.outer(spectrum, spectrum)
    pushes = gaps / (gaps**2 + 2 * entry_error**2 + ridge.TINY)
    return np.asarray(np.maximum(spectrum - 2 * entry_error**2 * pushes.sum(1), 0))


def _discriminant(known: Arrays, sum_error: float, count_error: float) -> Arrays:
    """From ridge's scores to logits, as if the classes were Gaussian with one covariance.

    A class's mean is shrunk by the part of it that noise and sampling explain (James-Stein).
    """
    counts, spectrum, shares = known["label_counts"], known["spectrum"], known["mass"]
    inverse = 1 / (spectrum + known["penalties"][known["choice"]])
    sums = known["projected_sums"].astype(float)
    noise = sum_error**2 + (count_error * known["centre"] @ known["basis"]) ** 2
    by_chance = inverse[:, None] * (
        np.outer(noise, 1 - 2 * shares + len(shares) * shares**2)
        + np.outer(spectrum, shares * (1 - shares))
    )
    seen = np.maximum(inverse @ sums**2, ridge.TINY)
    real = np.maximum(seen - by_chance.sum(0), 0)
    scales = real / seen / counts
    variances = scales**2 * (spectrum @ np.square(inverse[:, None] * sums)) / counts.sum()
    score_norm = max(float(np.sqrt(variances.sum())), ridge.TINY)
    chance_error = np.sqrt(2 * np.square(by_chance).sum(0))
    return {
        "unmixing": np.diag(scales).astype(np.float32),
        "offsets": (-real * scales / counts / 2).astype(np.float32),
        "score_norm": np.array(score_norm),
        "temperature": np.array(USUAL_TEMPERATURE / score_norm),
        HAS_SIGNAL: np.array((real > EVIDENCE * chance_error).any()),
    }
