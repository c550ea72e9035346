from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

import fedsift
from fed_protocol.settings import Settings
from noisy_learning.methods.base import Progress
from noisy_learning.methods.helpers import preconditioning
from noisy_learning.methods.helpers.preconditioning import FAST, SLOW, InputMoments, layers_of
from noisy_learning.models.cnn import CNN
from noisy_learning.models.mlp import MLP
from server_app.runner.preflight import make_plan
from tests.noisy_learning.methods.rigs import Held, at, make
from tests.support import metrics


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@torch.no_grad()
def moments_of(model, inputs):
    with InputMoments(layers_of(model)) as moments:
        model(inputs)
    return moments.packed()


def with_ones(rows):
    return torch.cat([rows, torch.ones(len(rows), 1)], 1)


def joined(weight, bias):
    return torch.cat([weight.flatten(1), bias[:, None]], 1).detach()


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (lambda: CNN((1, 28, 28), 10), 351 + 11476 + 33153 + 7381 + 3655),
        (lambda: MLP((1, 28, 28), 10), 308505 + 2 * 20301),
        (lambda: nn.Linear(784, 10), 0),  # far more moments than parameters
        (lambda: nn.Linear(1025, 600), 0),
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), 0),
        (lambda: nn.Linear(4, 4).requires_grad_(False), 0),
    ],
)
def test_only_small_plain_models_have_moments(model, count):
    assert preconditioning.moment_count(layers_of(model())) == count


def test_the_moments_give_the_mean_square_of_a_convolution_that_the_model_calls_itself():
    model, images = CNN((1, 8, 8), 10), torch.randn(32, 1, 8, 8) + 1
    lower = torch.zeros(26, 26)
    lower[*torch.tril_indices(26, 26)] = moments_of(model, images)[:351]
    weights = joined(model.conv1.weight, model.conv1.bias)

    squares = (weights @ (lower + lower.tril(-1).T) @ weights.T).diagonal()

    torch.testing.assert_close(squares, model.conv1(images).square().mean((0, 2, 3)))


@pytest.mark.parametrize(("rows", "is_told"), [(8, False), (9, True)])
def test_a_layer_with_fewer_rows_than_inputs_tells_nothing(rows, is_told):
    assert moments_of(nn.Linear(8, 8), torch.randn(rows, 8)).any() == is_told


@pytest.mark.parametrize("size", [1e-3, 1e3])
@pytest.mark.parametrize(
    ("tuning", "damping", "gain", "longest"), [(SLOW, 1, 8, 1), (FAST, 0.1, 30, 2)]
)
def test_a_step_is_divided_by_the_damped_moments_and_clipped(size, tuning, damping, gain, longest):
    layer, inputs = nn.Linear(3, 2), torch.randn(50, 3) + 2
    (size * layer(inputs).square().mean()).backward()
    moments = with_ones(inputs).T @ with_ones(inputs) / 50
    damped = moments / (damping * moments.diagonal().mean()) + torch.eye(4)
    step = gain * joined(layer.weight.grad, layer.bias.grad) @ damped.inverse()

    matrices = preconditioning.preconditioners([layer], 7 * moments_of(layer, inputs), tuning)
    preconditioning.precondition([layer], matrices, tuning)

    expected = step if size < 1 else longest * step / step.norm()
    torch.testing.assert_close(joined(layer.weight.grad, layer.bias.grad), expected)


@torch.no_grad()
def test_the_average_of_weighed_updates_repeats_each_clients_outputs():
    undamped = SLOW._replace(merge_damping=0.0)
    start, trained = nn.Linear(3, 2), [nn.Linear(3, 2), nn.Linear(3, 2)]
    inputs = [torch.randn(30, 3) + 1, torch.randn(90, 3) - 1]
    outputs = torch.cat([layer(rows) for layer, rows in zip(trained, inputs, strict=True)])
    own = [moments_of(start, rows) for rows in inputs]

    for layer, mine in zip(trained, own, strict=True):
        preconditioning.weigh_update([layer], [start], mine, 30 * own[0] + 90 * own[1], undamped)

    first, second = (joined(layer.weight, layer.bias) for layer in trained)
    best = torch.linalg.lstsq(with_ones(torch.cat(inputs)), outputs).solution.T
    torch.testing.assert_close(0.25 * first + 0.75 * second, best)


@torch.no_grad()
@pytest.mark.parametrize("others", [2, 50])
def test_a_client_that_told_nothing_keeps_its_update(others):
    start, layer = nn.Linear(3, 2), nn.Linear(3, 2)
    before = deepcopy(layer)
    own, pooled = (moments_of(start, torch.randn(rows, 3)) for rows in (2, others))

    preconditioning.weigh_update([layer], [start], own, pooled, SLOW)

    torch.testing.assert_close(layer.state_dict(), before.state_dict())


@pytest.mark.parametrize(("sizes", "everyone"), [({"a": 40}, True), ({"a": 40, "b": 1}, False)])
def test_updates_are_weighed_only_after_a_round_with_all_clients(sizes, everyone):
    method = make("sift")
    method._moment_count = 3
    summary = {"agreeing": np.array([40.0, 30, 35, 10]), "moments": np.ones(3, np.float32)}

    memory = method.advise({"a": summary}, sizes, {}, Progress(1, 2))

    assert method.advice("a", memory)["everyone"] == everyone
    assert "moments" not in method.advice("a", method.advise({}, sizes, memory, Progress(2, 2)))


@torch.no_grad()
def test_only_a_short_run_begins_with_a_clients_own_moments():
    method, held = make("sift"), Held(torch.randn(40, 3) + 1, torch.arange(40) % 3)
    method._moment_count = 10
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 3))

    state = method.prepare(model, held, {}, at(1, 10))

    moments = moments_of(model, held.inputs)
    (own,) = preconditioning.preconditioners(layers_of(model), moments, FAST)
    torch.testing.assert_close(state["preconditioner.0"], own, atol=1e-3, rtol=1e-3)
    assert "preconditioner.0" not in method.prepare(model, held, {}, at(1, 30))


@pytest.mark.parametrize(
    ("rounds", "epochs", "gain"),
    [(3, 1, 30), (10, 1, 30), (10, 2, 240**0.5), (10, 5, 8), (30, 1, 8)],
)
def test_steps_shorten_with_the_planned_passes(small_scene, rounds, epochs, gain):
    settings = {"method": "sift", "model": "mlp", "rounds": rounds, "local-epochs": epochs}
    method = make_plan(Settings.parse({"scene": small_scene, **settings})).job.method()

    assert preconditioning.tuning_for(method._speed(at(1, rounds))).gain == pytest.approx(gain)


def test_it_cures_drift_and_works_from_masked_sums(train, tmp_path):
    recipe = {"partition": "noniid-#label=3", "noise": "local-sym=0.3,0.5", "clients": 5}
    scene = fedsift.build("digits", out=tmp_path / "scene", **recipe)
    settings = {"scene": scene, "method": "sift", "model": "mlp", "rounds": 6, "batch_size": 32}

    plain, masked, off = (
        metrics(train(**settings, **more))[-1]
        for more in ({}, {"secure_aggregation": True}, {"method_options": "precondition=false"})
    )

    assert plain["accuracy"] > off["accuracy"] + 0.05
    assert masked["loss"] == pytest.approx(plain["loss"], rel=0.01)
