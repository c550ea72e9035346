import numpy as np
import pytest

from noisy_learning.methods.base import Progress
from noisy_learning.methods.coteaching import Pair
from tests.noisy_learning.methods import rigs
from tests.noisy_learning.methods.rigs import Echo, Held, at, make, value


@pytest.mark.parametrize("size", [1, 4, 128])
def test_forget_rate_0_is_mean_cross_entropy(size):
    rows, labels = rigs.random_rows(size)
    found = value(
        make("coteaching", "forget-rate=0"), Held(rows, labels), model=Pair(Echo(), Echo())
    )
    assert found == pytest.approx(rigs.entropies(rows, labels).mean(), rel=1e-5)


@pytest.mark.parametrize(("size", "rate", "keep"), [(20, 0.4, 12), (10, 0.9, 1), (1, 0.9, 1)])
def test_each_network_learns_from_the_others_small_losses(size, rate, keep):
    rows, labels = rigs.random_rows(size)
    shifts = [(3.0, 0.0, 0.0), (0.0, 0.0, 3.0)]
    pair = Pair(*map(Echo, shifts))
    method = make("coteaching", f"forget-rate={rate}")
    method.loss(pair, Held(rows, labels).whole(), {}, at()).backward()
    for network, own, other in zip(pair.children(), shifts, shifts[::-1], strict=True):
        picked = rigs.entropies(rows + other, labels).argsort()[:keep]
        slope = (rigs.softmax(rows + own) - np.eye(3)[labels])[picked].mean(0)
        assert network.shift.grad.numpy() == pytest.approx(slope, abs=1e-5)


def test_the_rate_ramps_up_over_a_share_of_training():
    rate = make("coteaching", "forget-rate=0.4").forget_rate
    assert [rate(at(r, 500)) for r in (1, 13, 25, 26, 600)] == pytest.approx(
        [0, 0.2, 0.4, 0.4, 0.4]
    )
    assert [rate(at(r, 2)) for r in (1, 2)] == pytest.approx([0, 0.4])


def test_the_rate_is_estimated_from_losses_and_pooled_by_size():
    method, twice = make("coteaching"), Pair(Echo(), Echo())
    summaries = {
        name: method.summarise(twice, rigs.learnt_shard(300, n)[0], {}, at(global_model=twice))[1]
        for name, n in {"clean": 0, "noisy": 120}.items()
    }
    assert [float(s["noise_rate"]) for s in summaries.values()] == pytest.approx([0, 0.4])
    memory = method.advise(summaries, {"clean": 100, "noisy": 300}, {}, Progress(9, 100))
    assert method.forget_rate(at(advice=method.advice("clean", memory))) == pytest.approx(0.3)


def test_an_untrained_model_is_no_evidence():
    held = Held(np.tile([0.2, 0.0, -0.2], (300, 1)), np.arange(300) % 3)
    summary = make("coteaching").summarise(Echo(), held, {}, at())[1]
    assert (summary["fallback"], summary["noise_rate"]) == (True, 0)
