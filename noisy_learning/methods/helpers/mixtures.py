"""Mixture models of losses: two Gaussians, or two Betas kept as a table from loss to doubt."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Beta

from noisy_learning.methods.base import State

Floats = NDArray[np.float64]

VARIANCE_FLOOR = 5e-4
FEWEST_LOSSES = 10
FEWEST_IN_PEAK = 3  # the mean of a smaller peak would give away one sample's loss
EXTRA_PARAMETERS = 3  # of two Gaussians over one
LEARNT_SHARE = 0.1  # of the way from chance to certainty
TABLE, BOUNDS = "table", "bounds"
ENTRIES = 100
EM_STEPS = 10
MARGIN = 1e-4  # keeps scaled losses and probabilities off 0 and 1
TINY = 1e-12


@dataclass(frozen=True)
class TwoPeaks:
    """Each array has the low peak first."""

    means: Floats
    variances: Floats
    weights: Floats

    def as_array(self) -> Floats:
        return np.stack([self.means, self.variances, self.weights])

    def is_high(self, losses: Tensor) -> Tensor:
        """Whether each loss more likely comes from the high peak."""
        # Unclamped, the wider Gaussian would also win on the far side of the narrower one.
        between = losses.clamp(*self.means.tolist())
        low, high = (
            math.log(weight / math.sqrt(variance)) - (between - mean).square() / (2 * variance)
            for mean, variance, weight in self.as_array().T.tolist()
        )
        is_high: Tensor = high > low
        return is_high

    def shows_learning(self, classes: int) -> bool:
        """Whether the low peak beats guessing. Even an untrained model's losses form peaks."""
        chance = 1 / classes
        return math.exp(-self.means[0]) > chance + LEARNT_SHARE * (1 - chance)


def fit_two_peaks(losses: Tensor, start: TwoPeaks | None = None) -> TwoPeaks | None:
    """Fit by EM. None means no evidence: too few losses, equal ones, or a single Gaussian."""
    values = losses.cpu().numpy().astype(np.float64)
    if len(values) < FEWEST_LOSSES or not np.isfinite(values).all():
        return None
    if values.var() <= VARIANCE_FLOOR:
        return None
    start = start or _halves(values)
    mixture = fit_gaussians(
        values[:, None],
        seed=0,
        covariance_type="spherical",
        reg_covar=VARIANCE_FLOOR,
        means_init=start.means[:, None],
        precisions_init=1 / start.variances,
        weights_init=start.weights / start.weights.sum(),
        init_params="random_from_data",
    )
    one_gaussian = -(math.log(2 * math.pi * values.var()) + 1) / 2
    gain = len(values) * (mixture.lower_bound_ - one_gaussian)
    if 2 * gain <= EXTRA_PARAMETERS * math.log(len(values)):  # the Bayesian information criterion
        return None
    if mixture.weights_.min() * len(values) < FEWEST_IN_PEAK:
        return None
    order = mixture.means_[:, 0].argsort()
    return TwoPeaks(mixture.means_[order, 0], mixture.covariances_[order], mixture.weights_[order])


def fit_gaussians(points: Floats, seed: int, **settings: Any) -> Any:
    """Return scikit-learn's mixture of two Gaussians over the rows of `points`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # callers judge it
        return GaussianMixture(2, random_state=seed, **settings).fit(points)


def _halves(values: Floats) -> TwoPeaks:
    sides = values[values <= values.mean()], values[values > values.mean()]
    return TwoPeaks(
        np.array([side.mean() for side in sides]),
        np.array([side.var() + VARIANCE_FLOOR for side in sides]),
        np.array([len(side) / len(values) for side in sides]),
    )


def fit_noise_table(losses: Tensor) -> State | None:
    """Return the table and its two bounds, or None if the losses show no second peak."""
    if fit_two_peaks(losses) is None:
        return None
    values = losses.cpu().double()
    bottom, top = values.quantile(torch.tensor([0.05, 0.95], dtype=torch.float64))
    low = bottom + 1e-5
    if top <= low:
        return None
    scaled = (values[(values >= bottom) & (values <= top)] - low) / (top - bottom)
    scaled = scaled.masked_fill(scaled <= 0, 0.001).masked_fill(scaled >= 1, 0.999)
    fitted = _fit_betas(scaled.clamp(MARGIN, 1 - MARGIN))
    if fitted is None:
        return None
    table = _posteriors(torch.linspace(TINY, 1 - TINY, ENTRIES, dtype=torch.float64), *fitted)[1]
    # A wide high component also wins near 0. Were that the maximum, every label would be doubted.
    typical = int(ENTRIES * fitted[0].mean[0])
    table[:typical].clamp_(max=float(table[typical]))
    table[typical + int(table[typical:].argmax()) :] = table.max()
    fit = {TABLE: table.clamp(MARGIN, 1 - MARGIN), BOUNDS: torch.stack([low, top])}
    return {name: tensor.to(losses) for name, tensor in fit.items()}


def trusting_table(like: Tensor) -> State:
    """The fallback: every label is taken to be right."""
    return {TABLE: like.new_full((ENTRIES,), MARGIN), BOUNDS: like.new_tensor([0.0, 1.0])}


def noise_probabilities(losses: Tensor, state: State) -> Tensor:
    low, top = state[BOUNDS].unbind()
    scaled = ((losses - low) / (top - low + 1e-6)).nan_to_num().clamp(0.001, 0.999)
    return state[TABLE][(ENTRIES * scaled).long()]


def _fit_betas(scaled: Tensor) -> tuple[Beta, Tensor] | None:
    shapes = scaled.new_tensor([[1.0], [2.0]])
    betas, weights = Beta(shapes, shapes.flip(0)), scaled.new_full((2, 1), 0.5)
    for _ in range(EM_STEPS):
        shares = _posteriors(scaled, betas, weights)
        totals = shares.sum(1, keepdim=True)
        mean = (shares * scaled).sum(1, keepdim=True) / totals
        variance = (shares * (scaled - mean).square()).sum(1, keepdim=True) / totals
        # The floor holds a component that sits on equal losses at a finite height.
        sharpness = mean * (1 - mean) / variance.clamp_min(TINY) - 1
        if not (sharpness > 0).all():
            return None
        betas, weights = Beta(mean * sharpness, (1 - mean) * sharpness), totals / len(scaled)
    return (betas, weights) if betas.mean[0] < betas.mean[1] else None


def _posteriors(points: Tensor, betas: Beta, weights: Tensor) -> Tensor:
    densities: Tensor = (weights * betas.log_prob(points).exp()).clamp_min(TINY)
    return densities / densities.sum(0)
