"""Two Gaussians over a shard's losses: the low one for right labels, the high one for wrong."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float64]

VARIANCE_FLOOR = 5e-4
FEWEST_LOSSES = 10
FEWEST_IN_PEAK = 3  # the mean of a smaller peak would give away one sample's loss
EXTRA_PARAMETERS = 3  # of two Gaussians over one
LEARNT_SHARE = 0.1  # of the way from chance to certainty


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

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the callers judge the fit
        return GaussianMixture(2, random_state=seed, **settings).fit(points)


def _halves(values: Floats) -> TwoPeaks:
    sides = values[values <= values.mean()], values[values > values.mean()]
    return TwoPeaks(
        np.array([side.mean() for side in sides]),
        np.array([side.var() + VARIANCE_FLOOR for side in sides]),
        np.array([len(side) / len(values) for side in sides]),
    )
