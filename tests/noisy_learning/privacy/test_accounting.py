import logging
import math
import sys

import pytest
from opacus.accountants import PRVAccountant

from fedsift_base.errors import InputError
from noisy_learning.privacy.accounting import Release, calibrated, epsilon_of, gaussian_multiplier

DELTA = 1e-5


def test_nothing_costs_nothing_and_no_noise_costs_everything():
    assert epsilon_of([], DELTA) == 0
    assert epsilon_of([Release(1, 0.5, steps=0)], DELTA) == 0
    assert epsilon_of([Release(0), Release(5)], DELTA) == math.inf


def test_one_release_is_the_analytic_gaussian_mechanism():
    assert gaussian_multiplier(1, DELTA) == pytest.approx(3.7306, rel=1e-3)


def test_whole_sums_compose_into_one():
    parts = [Release(4, steps=2), Release(4), Release(8, steps=4)]
    assert epsilon_of(parts, DELTA) == pytest.approx(epsilon_of([Release(2)], DELTA))


def test_sampled_steps_cost_what_opacus_says_and_more_with_a_whole_sum():
    steps = [Release(1.1, 0.02)] * 100
    accountant = PRVAccountant()
    accountant.history = [(1.1, 0.02, 100)]
    assert epsilon_of(steps, DELTA) == pytest.approx(accountant.get_epsilon(DELTA), abs=0.01)
    assert epsilon_of([*steps, Release(5)], DELTA) > epsilon_of(steps, DELTA) + 0.1


@pytest.mark.parametrize(("epsilon", "rate"), [(0.01, 1), (3, 0.05), (1000, 0.05), (1000, 1)])
def test_a_calibration_spends_the_budget_and_keeps_the_proportions(epsilon, rate):
    spent = [Release(gaussian_multiplier(epsilon / 5, DELTA))]
    plan = calibrated({"a": Release(3), "b": Release(1, rate, 20)}, epsilon, DELTA, spent)
    assert 0.995 * epsilon < epsilon_of([*spent, *plan.values()], DELTA) <= epsilon
    assert plan["a"].noise_multiplier == pytest.approx(3 * plan["b"].noise_multiplier)
    assert plan["b"][1:] == (rate, 20)


def test_a_spent_budget_cannot_be_calibrated():
    with pytest.raises(InputError, match="Raise epsilon"):
        calibrated({"a": Release(1)}, 1, DELTA, spent=[Release(1)])


@pytest.mark.parametrize("release", [Release(math.nan), Release(1, 2), Release(1, 1, -1)])
def test_an_impossible_release_is_not_free(release):
    with pytest.raises(ValueError, match="not a possible release"):
        epsilon_of([release], DELTA)


def test_accounting_leaves_the_root_logger_alone(monkeypatch):
    for name in [name for name in sys.modules if name.split(".")[0] == "opacus"]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(logging.root, "handlers", [])
    epsilon_of([Release(1.2345)], DELTA)
    assert "opacus" in sys.modules
    assert not logging.root.handlers
