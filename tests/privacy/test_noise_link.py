"""The noise that the server really receives, measured on sums that are zero."""

from dataclasses import dataclass

import numpy as np
import pytest

import fedsift
from fed_protocol import messages as m
from noisy_learning.privacy.accounting import Release, gaussian_multiplier
from tests.privacy.rigs import Recorder, of_type, once, run_recorded, weights

WIDTH = 20_000
received = []


class Zeros(fedsift.Operation):
    name, summed, noised, discloses = "zeros", True, True, "Nothing"

    @dataclass
    class Request:
        pass

    @dataclass
    class Reply:
        sums: fedsift.Arrays

    def run(self, client, request):
        return self.Reply({"zeros": np.zeros(WIDTH)})

    def expected(self, request):
        return {"sums": {"zeros": np.empty(WIDTH)}}


class Listening(fedsift.RoundStrategy):
    operations, uses_optimizer = (Zeros(),), False

    def planned_releases(self, sizes):
        return {Zeros.name: Release(1.0)}

    def train_round(self, weights):
        total = self.round.total(Zeros(), Zeros.Request())
        received.append((total.sums["zeros"], self.round.noise))
        return weights


@pytest.mark.parametrize(
    ("masked", "drops", "variances"), [(False, 0, 4), (True, 0, 4 / 3), (True, 1, 3 / 2)]
)
def test_the_sum_has_the_stated_noise_even_for_the_smallest_group(
    small_scene, tmp_path, masked, drops, variances
):
    recorder = Recorder(once("late", 1 if drops else -1, of_type(m.OPERATION)))
    settings = {"strategy": f"{__name__}:Listening", "rounds": 1, "secure_aggregation": masked}

    summary = run_recorded(recorder, small_scene, tmp_path / "run", epsilon=1, **settings)

    noise, stated = received.pop()
    multiplier = gaussian_multiplier(1, 1e-5) / 0.97**0.5  # the sizes take the rest
    assert stated == pytest.approx(multiplier * variances**0.5, rel=1e-3)
    assert noise.std() == pytest.approx(stated, rel=0.04)  # 8 standard errors
    assert 0.99 < summary.privacy.epsilon <= 1
    assert summary.per_client == {}


def test_two_runs_with_one_seed_draw_different_noise(train):
    first, second = (weights(train(epsilon=3, rounds=1, workers=1)) for _ in range(2))

    assert np.mean(first == second) < 0.01


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"epsilon": 1, "strategy": "scaffold"}, "corrected-train, whose replies have no noise"),
        ({"epsilon": 1, "method": "sift"}, "learns from the whole shard"),
        ({"epsilon": 0}, "above 0"),
        ({"delta": 1e-6}, "Add --epsilon"),
    ],
)
def test_what_cannot_be_accounted_for_is_refused(train, settings, reason):
    with pytest.raises(fedsift.InputError, match=reason):
        train(**settings)
