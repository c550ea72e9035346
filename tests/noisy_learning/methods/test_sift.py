from dataclasses import replace

import numpy as np
import pytest
import torch

import fedsift
from noisy_learning.methods.base import Progress
from noisy_learning.methods.sift import by_majority, label_table
from tests.noisy_learning.methods.rigs import Echo, Held, at, learnt_shard, make, softmax, value
from tests.support import metrics


def after_counting(method, shards):
    """Each client's state for a round, once all have counted and the server has added up."""
    done = [method.summarise(Echo(), shard, {}, at()) for shard in shards]
    summaries = {str(k): summary for k, (_, summary) in enumerate(done)}
    advice = method.advice("0", method.advise(summaries, {}, {}, Progress(1, 1)))
    states = [
        method.prepare(Echo(), shard, state, at(advice=advice))
        for shard, (state, _) in zip(shards, done, strict=True)
    ]
    return states, summaries


@pytest.mark.parametrize(("round_number", "power"), [(31, 1), (66, 1.75), (200, 2.5)])
@pytest.mark.parametrize("stepwise", [True, False])
def test_the_target_is_the_posterior_given_client_and_label(stepwise, round_number, power):
    method = make("sift")
    method.setup = replace(method.setup, stepwise=stepwise)
    shards = [learnt_shard(300, 90)[0], learnt_shard(100, 10)[0]]
    (state, other), _ = after_counting(method, shards)
    logits = torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
    model, batch = Echo(), Held(logits, shards[0].labels).whole()

    method.loss(model, batch, state, at(round_number)).backward()

    counts = state["counts"].numpy()
    joint = counts / (counts + other["counts"].numpy()).sum(1, keepdims=True)
    p = softmax(logits.numpy())
    prior = p if stepwise else p * (joint.sum(1) / joint.sum() + 0.2 / 3)
    posterior = p * prior ** (power - 1) * joint.T[batch.labels]
    expected = prior / prior.sum(1, keepdims=True) - posterior / posterior.sum(1, keepdims=True)
    np.testing.assert_allclose(model.shift.grad, expected.mean(0), atol=1e-6)


def test_a_label_that_fits_the_clients_pattern_of_mistakes_does_not_pull():
    method, (shard, _) = make("sift"), learnt_shard(300, 90)  # a wrong label is the next class
    (state,), _ = after_counting(method, [shard])

    def pull(label):
        model = Echo()
        method.loss(model, Held([[4, 0, 0]], [label]).whole(), state, at(1)).backward()
        return model.shift.grad.abs().max()

    assert pull(1) < 0.05
    assert pull(2) > 0.5


@pytest.mark.parametrize(("options", "is_plain"), [("", True), ("cautious=false", False)])
def test_a_weak_model_overrules_no_label(options, is_plain):
    method, (shard, _) = make("sift", options), learnt_shard(300, 90)
    method.setup = replace(method.setup, stepwise=True)
    (state,), _ = after_counting(method, [shard])

    loss = value(method, shard, state, at(advice={"skill": np.array(0.6)}))

    assert (loss == pytest.approx(value(make("ce"), shard))) == is_plain


@pytest.mark.parametrize(("classes", "depends"), [(3, True), (10, False)])
def test_local_epochs_on_a_few_classes_neither_sharpen_nor_wait_for_skill(classes, depends):
    method, (three, _) = make("sift", classes=classes), learnt_shard(300, 90)
    shard = Held(torch.nn.functional.pad(three.inputs.flatten(1), (0, classes - 3)), three.labels)
    model = Echo([0.0] * classes)
    state, _ = method.summarise(model, shard, {}, at(global_model=model))
    state = method.prepare(model, shard, state, at(advice={"class_sizes": np.full(classes, 500)}))

    early, late, weak = (
        value(method, shard, state, at(number, advice={"skill": np.array(skill)}), model)
        for number, skill in ((30, 1.0), (100, 1.0), (30, 0.5))
    )

    assert (late != early, weak != early) == (depends, depends)


def test_the_server_pools_the_skill_and_keeps_the_best():
    method, memory, skills = make("sift"), {}, []
    for agreeing in (3000, 4500, 2000):
        summaries = {
            "a": {"agreeing": np.array([9000.0, agreeing, 5500, 900])},
            "b": {"agreeing": np.array([1000.0, 500, 500, 100])},
        }
        memory = method.advise(summaries, {}, memory, Progress(1, 1))
        skills.append(method.advice("a", memory)["skill"])

    assert skills == [0.5, 0.8, 0.8]


def test_a_client_sends_only_a_few_counts_and_its_noise_rate():
    _, summaries = after_counting(make("sift"), [learnt_shard(300, 90)[0]])

    assert {name: a.shape for name, a in summaries["0"].items()} == {
        "agreeing": (4,),
        "class_sizes": (3,),
        "noise_rate": (),
    }
    assert summaries["0"]["noise_rate"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("seen", "believed"),
    [
        ([[60, 40], [5, 95]], [[60, 40], [5, 95]]),
        ([[0, 0], [600, 400]], [[600, 400], [0, 0]]),  # the model takes every 0 for a 1
        ([[49, 51], [0, 0]], [[49, 49], [0, 0]]),  # too close to tell
    ],
)
def test_a_class_goes_with_its_commonest_label(seen, believed):
    assert by_majority(torch.tensor(seen).float()).tolist() == believed


@pytest.mark.parametrize(
    ("seen", "others", "sizes"),
    [
        ([[0, 0], [530, 470]], [900, 900], [1000, 0]),
        ([[0, 0], [530, 470]], [900, 20], [0, 940]),  # it stays
        ([[510, 490], [0, 0]], [900, 20], [0, 980]),  # it comes back
        ([[510, 490], [0, 400]], [900, 20], [1000, 400]),  # the client has it besides
        ([[600, 400], [0, 0]], [900, 20], [1000, 0]),  # the vote is not close
    ],
)
def test_a_close_vote_goes_to_a_class_that_has_no_other_samples(seen, others, sizes):
    believed = by_majority(torch.tensor(seen).float(), torch.tensor(others).float())

    assert believed.sum(1).tolist() == sizes


def test_a_hundred_classes_and_a_client_of_ten_samples():
    method = make("sift", classes=100)
    shard = Held(torch.randn(10, 100, generator=torch.Generator().manual_seed(0)), range(10))
    model = Echo([0.0] * 100)
    state, summary = method.summarise(model, shard, {}, at(global_model=model))
    state = method.prepare(model, shard, state, at(advice=summary))

    method.loss(model, shard.whole(), state, at()).backward()

    assert model.shift.grad.isfinite().all()
    assert model.shift.grad[:10].sum() < 0


def test_it_beats_cross_entropy_with_the_same_schedule_and_knows_the_noise(train, tmp_path):
    recipe = {"partition": "noniid-#label=3", "noise": "global-asym=0.4"}
    scene = fedsift.build("digits", out=tmp_path / "scene", **recipe)
    settings = {"scene": scene, "strategy": "chunked", "rounds": 15}
    control = {"lr": 0.05, "lr_schedule": "cosine", "weight_averaging": 0.99}

    sift = metrics(train(method="sift", **settings))[-1]

    assert sift["accuracy"] > metrics(train(**settings, **control))[-1]["accuracy"] + 0.04
    errors = [
        abs(sift["reports"][client.name]["noise_rate"] - client.flipped / client.size)
        for client in fedsift.inspect(scene).clients
    ]
    assert np.mean(errors) < 0.05


@pytest.mark.parametrize(("sureness", "weight"), [(0, 1), (2, (0.6 / 0.9) ** 2)])
def test_a_hesitant_prediction_counts_for_less_and_its_class_keeps_its_size(sureness, weight):
    logits = torch.tensor([[0.9, 0.05, 0.05], [0.6, 0.3, 0.1], [0.3, 0.4, 0.3]]).log()

    table = label_table(logits, torch.tensor([0, 1, 1]), sureness)

    first = [2 / (1 + weight), 2 * weight / (1 + weight), 0]
    np.testing.assert_allclose(table, [first, [0, 1, 0], [0, 0, 0]], rtol=1e-5)
