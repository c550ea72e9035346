"""FedNoRo and FedCorr, which sort whole clients into clean and noisy."""

import numpy as np
import pytest
import torch

from noisy_learning.methods.base import Progress
from noisy_learning.methods.helpers.intrinsic_dimension import mean_intrinsic_dimension
from tests.noisy_learning.methods import rigs
from tests.noisy_learning.methods.rigs import Echo, Held, at, make, softmax, value

CLIENTS = list("abcd")


@pytest.mark.parametrize(
    ("wrong", "noisy"), [((0, 3, 90, 120), "cd"), ((0, 0, 0, 0), ""), ((90, 93, 96, 99), "")]
)
def test_fednoro_needs_a_gap_to_call_clients_noisy(wrong, noisy):
    method = make("fednoro")
    summaries = {
        client: method.summarise(Echo(), rigs.learnt_shard(300, count)[0], {}, at(11))[1]
        for client, count in zip(CLIENTS, wrong, strict=True)
    }
    memory = method.advise(summaries, {}, {}, Progress(11, 100))
    assert [c for c in CLIENTS if "noisy" in method.advice(c, memory)] == list(noisy)
    assert memory["fallback"] == (not noisy)


def test_fednoro_hides_the_loss_of_a_lone_sample():
    summary = make("fednoro").summarise(Echo(), Held(np.zeros((5, 3)), [0] * 4 + [1]), {}, at())[1]
    assert summary["class_losses"] == pytest.approx([np.log(3), -1, -1])


@pytest.mark.parametrize(("done", "risen"), [(10, 0), (23, 1 / 3), (49, 1), (99, 1)])
def test_fednoro_distils_at_noisy_clients(done, risen):
    (rows, labels), prior = rigs.random_rows(), np.log([0.5, 0.3, 0.2])
    state, shift = {"log_prior": torch.tensor(prior).float()}, (1.0, 0.0, -1.0)
    taught, weight = softmax((rows + shift) / 0.8), 0.8 * np.exp(-5 * (1 - risen) ** 2)
    plain = rigs.entropies(rows + prior, labels).mean()
    distilled = (taught * np.log(taught / softmax(rows + prior))).sum(1).mean()
    moment = at(done + 1, advice={"noisy": np.array(True)}, global_model=Echo(shift))
    found = value(make("fednoro"), Held(rows, labels), state, moment)
    assert found == pytest.approx((1 - weight) * plain + weight * distilled, rel=1e-5)
    assert value(make("fednoro"), Held(rows, labels), state) == pytest.approx(plain, rel=1e-5)


def test_fednoros_ramp_can_start_after_its_warm_up():
    method = make("fednoro", "ramp-start=0.3,ramp-end=0.5")
    found = [method.distillation_weight(Progress(done + 1, 100)) for done in (20, 40, 50)]
    assert found == pytest.approx(0.8 * np.exp([-5, -1.25, 0]))


@pytest.mark.parametrize(
    ("noisy", "exponents"), [("cd", [0, 0, 0.5, 1]), ("", [0] * 4), ("abcd", [0] * 4)]
)
def test_fednoro_weighs_by_the_distance_to_the_nearest_clean_model(noisy, exponents):
    places = {"a": (0, 0), "b": (20, 0), "c": (1, 1), "d": (24, 0)}
    models = {c: [np.array([x], dtype=float) for x in place] for c, place in places.items()}
    memory = {f"noisy.{c}": np.array(c in noisy) for c in CLIENTS}
    weights = make("fednoro").weigh(dict.fromkeys(CLIENTS, 10), models, memory, Progress(20, 100))
    assert list(weights.values()) == pytest.approx(10 * np.exp(-np.array(exponents)))


def test_intrinsic_dimension_matches_its_formula():
    points = np.random.default_rng(0).random((60, 3))
    distances = np.sort(np.linalg.norm(points[:, None] - points, axis=2))[:, 1:21]
    expected = np.mean(-1 / np.log(distances / distances[:, -1:]).mean(1))
    assert mean_intrinsic_dimension(torch.tensor(points), 20) == pytest.approx(expected)
    assert mean_intrinsic_dimension(torch.ones(30, 3), 20) is None


@pytest.mark.parametrize(
    ("lids", "clean"), [((2, 2.1, 4, 4.2), "ab"), ((4, 4.1, 4.2, 4.3), "abcd"), ((3,) * 4, "abcd")]
)
def test_fedcorr_leaves_noisy_clients_out_of_its_second_stage(lids, clean):
    method = make("fedcorr")
    summaries = {
        client: {"lid": np.array(lid, dtype=float), "high_loss_share": np.array(0.4)}
        for client, lid in zip(CLIENTS, lids, strict=True)
    }
    memory = method.advise(summaries, {}, {}, Progress(1, 100))
    chosen = ["".join(method.select(CLIENTS, memory, Progress(r, 100))) for r in (5, 6, 55, 56)]
    assert chosen == ["abcd", clean, clean, "abcd"]
    assert memory["fallback"] == (clean == "abcd")
    assert method.select(["d"], memory, Progress(6, 100)) == ["d"]


def test_fedcorr_relabels_half_of_the_suspects_and_later_all():
    method, (held, truth) = make("fedcorr"), rigs.learnt_shard()
    state, summary = method.summarise(Echo(), held, {}, at(1))
    assert summary["high_loss_share"] == pytest.approx(0.3)
    advice = {"noise_rate": summary["high_loss_share"]}
    state = method.prepare(Echo(), held, state, at(2, advice=advice))
    assert (state["labels"] != truth).sum() == 45
    state = method.prepare(Echo(), held, state, at(56, advice=advice))
    assert torch.equal(state["labels"], truth)
    assert value(method, held, state) < 0.1 < value(method, held)


def test_fedcorr_pulls_a_noisy_client_to_the_global_model():
    method, held = make("fedcorr", "mixup=0"), Held(*rigs.random_rows())
    moment = at(2, advice={"noise_rate": np.array(0.4)}, global_model=Echo((3.0, 4.0, 0.0)))
    assert value(method, held, {}, moment) - value(method, held, {}, at(2)) == pytest.approx(
        5 * 0.4 * 5
    )


def test_fedcorr_mixes_after_its_first_stage_only_if_asked():
    def loss(name, options=""):
        rigs.draws(8, 1)
        return value(make(name, options), Held(*rigs.random_rows()))

    assert loss("fedcorr") == pytest.approx(loss("ce"))
    assert loss("fedcorr", "later-mixup=1") == loss("mixup") != loss("ce")
