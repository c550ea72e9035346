"""What a list of releases costs in epsilon, and how much noise a budget needs.

Opacus does the accounting. It is imported on first use, as that takes seconds.
"""

import importlib
import logging
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from fedsift_base.errors import InputError

# A calibration ends this share below its budget, so that another machine's rounding agrees.
_MARGIN = 5e-4
_MULTIPLIERS = (1e-6, 1e7)  # less counts as no noise, and more as the upper end
_RENYI_ORDERS = (*range(2, 12), *(2**n for n in range(4, 11)))
_LOW_ORDERS = (1.01, 1.1, 1.25, 1.5, 1.75, 2.5)  # needed for little noise, and slow for much
_PRV_POINTS = 2**19  # of the numerical accountant's grid, which bounds its time and memory
_PRV_ERROR = 2e-3  # as a share of epsilon, where the grid allows
_PRV_LARGEST_EPSILON = 100
_EXACT_LARGEST_MU = 25  # Opacus looks for epsilon below 500


class Release(NamedTuple):
    """A sum of L2 sensitivity 1 over a Poisson sample, with Gaussian noise, `steps` times.

    Neighbouring data sets differ by adding or removing one sample.
    """

    noise_multiplier: float
    sample_rate: float = 1.0
    steps: int = 1


def epsilon_of(releases: Iterable[Release], delta: float) -> float:
    """An upper bound on the epsilon of all `releases` together. It is infinite without noise."""
    if not 0 < delta < 1:
        raise ValueError(f"delta must be between 0 and 1, not {delta}")
    steps: Counter[tuple[float, float]] = Counter()
    for multiplier, rate, count in releases:
        if not (multiplier >= 0 and 0 <= rate <= 1 and count >= 0):
            raise ValueError(f"{Release(multiplier, rate, count)} is not a possible release")
        if rate and count:
            steps[min(multiplier, _MULTIPLIERS[1]), rate] += count
    return _epsilon(tuple(Release(*kind, count) for kind, count in sorted(steps.items())), delta)


def gaussian_multiplier(epsilon: float, delta: float) -> float:
    """The noise multiplier at which one release of a whole sum costs `epsilon`."""
    return calibrated({"": Release(1.0)}, epsilon, delta)[""].noise_multiplier


def calibrated(
    planned: Mapping[str, Release], epsilon: float, delta: float, spent: Sequence[Release] = ()
) -> dict[str, Release]:
    """Scale all planned multipliers by one factor, to cost just under `epsilon` with `spent`."""
    if not any(release.steps and release.sample_rate for release in planned.values()):
        return dict(planned)
    least = min(release.noise_multiplier for release in planned.values())

    def scaled(log_least: float) -> dict[str, Release]:
        factor = math.exp(log_least) / least
        return {
            name: release._replace(noise_multiplier=release.noise_multiplier * factor)
            for name, release in planned.items()
        }

    def excess(log_least: float) -> float:
        cost = epsilon_of([*spent, *scaled(log_least).values()], delta)
        return math.log(max(cost / epsilon, 1e-9)) + _MARGIN

    low, high = -1.0, 1.0
    while excess(high) > 0:
        low, high = high, high + 2
        if low > math.log(_MULTIPLIERS[1]):
            raise InputError(
                f"No amount of noise fits this run into epsilon {epsilon:g}, of which "
                f"{epsilon_of(spent, delta):.3g} is spent. Raise epsilon."
            )
    while excess(low) <= 0:
        if low - 2 < math.log(_MULTIPLIERS[0]):
            return scaled(low)
        low, high = low - 2, low
    found = brentq(excess, low, high, xtol=_MARGIN / 10)
    while excess(found) > _MARGIN / 2:  # the bound may jump where another accountant takes over
        found += _MARGIN
    return scaled(found)


@lru_cache(maxsize=4096)
def _epsilon(releases: tuple[Release, ...], delta: float) -> float:
    """The least of the bounds that Opacus can give."""
    if not releases:
        return 0.0
    if min(release.noise_multiplier for release in releases) < _MULTIPLIERS[0]:
        return math.inf
    _import_opacus()
    sampled = [release for release in releases if release.sample_rate < 1]
    whole = [release for release in releases if release.sample_rate == 1]
    merged = [*sampled, Release(1 / _mu(whole))] if whole else sampled
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # that the best Renyi order is the first or the last
        bound = min(_renyi(merged, delta), _gaussian(_mu(releases), delta))
        if sampled and 0 < bound < _PRV_LARGEST_EPSILON:
            bound = min(bound, _numerical(merged, delta, bound))
    return max(bound, 0.0)


def _import_opacus() -> None:
    """It gives the root logger a handler if that has none, and every message would show twice."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        importlib.import_module("opacus")
    finally:
        logging.root.removeHandler(placeholder)


def _mu(releases: Sequence[Release]) -> float:
    """Gaussian mechanisms compose into one, of multiplier 1 / mu.

    See Dong et al., "Gaussian Differential Privacy".
    """
    return math.sqrt(sum(release.steps / release.noise_multiplier**2 for release in releases))


def _gaussian(mu: float, delta: float) -> float:
    """Exact for whole sums. It gives no credit for sampling."""
    from opacus.accountants.analysis import gdp

    if mu > _EXACT_LARGEST_MU or gdp.delta_eps_mu(eps=500, mu=mu) > delta:
        return math.inf
    if gdp.delta_eps_mu(eps=0, mu=mu) <= delta:
        return 0.0
    return float(gdp.eps_from_mu(mu=mu, delta=delta))


def _renyi(releases: Sequence[Release], delta: float) -> float:
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = list(releases)
    low = _LOW_ORDERS if min(release.noise_multiplier for release in releases) < 1 else ()
    return float(accountant.get_epsilon(delta, alphas=[*low, *_RENYI_ORDERS]))


def _numerical(releases: Sequence[Release], delta: float, bound: float) -> float:
    """Gopi et al., "Numerical Composition of Differential Privacy", given a looser `bound`.

    These are the steps of Opacus's PRVAccountant, on a grid whose size is known beforehand.
    """
    from opacus.accountants.analysis import prv

    steps, delta_error = [release.steps for release in releases], delta / 1000
    reach = _renyi(releases, delta_error / 8 / sum(steps)) + 4  # no less than Opacus takes
    error_per_mesh = math.sqrt(sum(steps) * math.log(12 / delta_error) / 2)
    error = max(_PRV_ERROR * bound, 2 * reach / _PRV_POINTS * error_per_mesh)
    if error > min(bound / 2, 1):
        return math.inf
    losses = [prv.PoissonSubsampledGaussianPRV(rate, noise) for noise, rate, _ in releases]
    try:
        grid = prv.Domain.create_aligned(-reach, reach, error / error_per_mesh)
        cut = [prv.TruncatedPrivacyRandomVariable(each, grid.t_min, grid.t_max) for each in losses]
        total = prv.compose_heterogeneous([prv.discretize(each, grid) for each in cut], steps)
        _, _, upper = total.compute_epsilon(delta, delta_error, error)
    except (RuntimeError, ValueError):  # how it says that floating point is too coarse here
        return math.inf
    return float(upper) if math.isfinite(upper) else math.inf
