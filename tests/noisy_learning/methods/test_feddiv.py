import numpy as np
import pytest
import torch

from noisy_learning.methods.base import Progress
from noisy_learning.methods.feddiv import partners_among
from tests.noisy_learning.methods import rigs
from tests.noisy_learning.methods.rigs import Echo, Held, at, make, value

FILTER = {"filter": np.array([[0.1, 3.0], [0.2, 0.5], [0.5, 0.5]])}
SIZES, PROGRESS = {"a": 100, "b": 300}, Progress(50, 100)
# Right; wrong, with a sure model; wrong, with an unsure one; right, by a small margin.
HELD = Held([[4, 0, 0], [0, 4, 0], [0, 0.5, -3], [0.3, 0, -4]], [0, 2, 2, 0])


def test_flagged_samples_are_relabelled_or_dropped():
    state = make("feddiv").prepare(Echo(), HELD, {}, at(advice=FILTER))
    assert state["kept"].tolist() == [True, True, False, True]
    assert state["labels"][state["kept"]].tolist() == [0, 1, 0]
    assert state["noise_rate"] == 0.5


def test_the_debiased_local_model_must_agree_with_the_global_one():
    method = make("feddiv")
    state = method.prepare(Echo(), HELD, {"bias": torch.tensor([0.8, 0.1, 0.1])}, at(advice=FILTER))
    assert state["kept"].tolist() == [True, True, False, False]
    state = method.prepare(Echo((9.0, 0.0, 0.0)), HELD, state, at(epoch=1, advice=FILTER))
    assert state["kept"].tolist() == [True, False, False, True]


def test_a_nearly_clean_client_keeps_everything():
    state = make("feddiv").prepare(Echo(), rigs.learnt_shard(300, 15)[0], {}, at(advice=FILTER))
    assert "kept" not in state
    assert state["noise_rate"] == pytest.approx(0.05)


def test_a_filter_that_keeps_nothing_is_set_aside():
    method, held = make("feddiv"), Held([[0, 0.5, -3]] * 5, [2] * 5)
    state = method.prepare(Echo(), held, {}, at(advice=FILTER))
    assert "kept" not in state
    assert state["fallback"]


def test_the_loss_is_mixup_among_the_kept_samples():
    rows, labels = rigs.random_rows()
    kept, relabelled = np.arange(8) % 3 > 0, (labels + 1) % 3
    share, _ = rigs.draws(8, 1)
    other = partners_among(torch.tensor(kept)).numpy()[kept]
    assert sorted(other) == np.flatnonzero(kept).tolist()
    mixed = share * rows[kept] + (1 - share) * rows[other]
    own, theirs = (rigs.entropies(mixed, relabelled[which]) for which in (kept, other))
    expected = (share * own + (1 - share) * theirs).mean() + rigs.imbalance(rigs.softmax(mixed))
    state = {"labels": torch.tensor(relabelled), "kept": torch.tensor(kept)}
    arguments = make("feddiv"), Held(rows, labels), state, at(advice=FILTER)
    rigs.draws(8, 1)
    assert value(*arguments) == pytest.approx(expected, rel=1e-5)
    state["kept"][:] = False
    assert value(*arguments) == 0


def test_a_client_sends_its_mixture_and_keeps_its_bias():
    held, biased = rigs.learnt_shard()[0], Echo((1.0, 0.0, 0.0))
    state, summary = make("feddiv").summarise(biased, held, {}, at(advice=FILTER))
    assert summary["mixture"][2] == pytest.approx([0.7, 0.3], abs=0.01)
    mean = held.logits(biased).softmax(1).mean(0)
    assert torch.allclose(state["bias"], 0.2 / 3 + 0.8 * mean)


def sent(mixture, predicted=(True, True, True)):
    return {"mixture": np.full((3, 2), mixture), "predicted": np.array(predicted)}


def test_the_filter_averages_every_clients_latest_mixture():
    method = make("feddiv")
    memory = method.advise({"a": sent(0.0), "b": sent(9.0)}, SIZES, {}, PROGRESS)
    memory = method.advise({"b": sent(4.0)}, SIZES, memory, PROGRESS)
    assert method.advice("a", memory)["filter"] == pytest.approx(np.full((3, 2), 3))
    memory = method.advise({"b": {"fallback": np.array(True)}}, SIZES, memory, PROGRESS)
    assert method.advice("a", memory)["filter"] == pytest.approx(np.zeros((3, 2)))


def test_the_warm_up_lasts_until_every_class_is_predicted():
    method = make("feddiv")
    memory = method.advise({"a": sent(1.0, (True, True, False))}, SIZES, {}, PROGRESS)
    assert method.advice("a", memory) == {}
    memory = method.advise({"b": sent(1.0, (False, False, True))}, SIZES, memory, PROGRESS)
    assert "filter" in method.advice("a", memory)
