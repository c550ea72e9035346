"""The strategies against plain PyTorch, written without any of our training code."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import fedsift
from noisy_data.storage.scene import open_scene
from noisy_learning.models.cnn import CNN
from noisy_learning.training.learner import sample_order
from noisy_learning.training.randomness import rng_for, seed_for
from strategies.fedsgd.planner import cut, plan_steps
from tests.support import model_bytes

SGD = {"lr": 0.05, "momentum": 0.9, "weight_decay": 5e-4}
RUN = {"model": "cnn", "batch_size": 32, **SGD}


def first_model():
    torch.manual_seed(seed_for(1, "model"))
    return CNN((1, 8, 8), 10)


def shuffled(shard, round_number, epoch=0):
    task, name = shard.manifest.task, shard.manifest.name
    order = sample_order(1, name, round_number, epoch, shard.manifest.size)
    inputs = (torch.tensor(shard.inputs).permute(0, 3, 1, 2) / 255 - task.mean[0]) / task.std[0]
    return inputs[order], torch.tensor(shard.labels)[order]


def step(model, optimizer, inputs, labels):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()


def train_epochs(model, shard, round_number, epochs):
    optimizer = torch.optim.SGD(model.parameters(), **SGD)
    for epoch in range(epochs):
        inputs, labels = shuffled(shard, round_number, epoch)
        for batch in zip(inputs.split(32), labels.split(32), strict=True):
            step(model, optimizer, *batch)
    return model


def assert_has_weights(run, weights):
    found, first = load_file(run / "model.safetensors"), first_model().state_dict()
    torch.testing.assert_close(found, dict(weights), rtol=0, atol=2e-6)
    assert (found["fc3.weight"] - first["fc3.weight"]).abs().max() > 1e-3


@pytest.mark.parametrize(("window", "order"), [(2, "paper"), (2, "spread"), (3, "spread")])
def test_chunked_steps_equal_pooled_sgd(window, order, train, small_scene):
    run = train(strategy="chunked", window=window, order=order, **RUN)

    shards = {shard.manifest.name: shard for shard in open_scene(small_scene).clients}
    chunks = {name: cut(name, s.manifest.size, 32 // window) for name, s in shards.items()}
    model = first_model()
    optimizer = torch.optim.SGD(model.parameters(), **SGD)
    for number in (1, 2):
        data = {name: shuffled(shard, number) for name, shard in shards.items()}
        for planned in plan_steps(chunks, window, order, rng_for(1, number, "plan")):
            pooled = [
                torch.cat([data[c.client][part][c.start : c.start + c.size] for c in planned])
                for part in (0, 1)
            ]
            step(model, optimizer, *pooled)
    assert_has_weights(run, model.state_dict())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"window": 3, "optimizer": "adam", "lr_schedule": "cosine", "weight_averaging": 0.9},
        {"model": "tests.plugins:dropout_and_norm", "norm": "batch", "local_epochs": 2},
        {"method": "tests.plugins:Remembering", "order": "paper", "window": 1},
    ],
)
def test_semi_centralized_equals_chunked(settings, train):
    chunked = train(strategy="chunked", **settings)

    assert model_bytes(train(strategy="semi-centralized", **settings)) == model_bytes(chunked)


def test_cycle_with_one_client_equals_plain_training(train, tmp_path):
    scene = fedsift.build("digits", clients=1, samples=100, out=tmp_path / "scene")

    run = train(scene=scene, strategy="cycle", rounds=1, local_epochs=3, **RUN)

    (shard,) = open_scene(scene).clients
    assert_has_weights(run, train_epochs(first_model(), shard, 1, 3).state_dict())


def test_cycle_hands_the_model_on_and_restarts_momentum(train, small_scene):
    run = train(strategy="cycle", **RUN)

    model = first_model()
    for number in (1, 2):
        for shard in open_scene(small_scene).clients:
            train_epochs(model, shard, number, 1)
    assert_has_weights(run, model.state_dict())


@pytest.mark.parametrize("strategy", ["fedavg", "weighted-fedavg"])
def test_fedavg_averages_the_clients_models(strategy, train, small_scene):
    run = train(strategy=strategy, rounds=1, local_epochs=2, **RUN)

    shards = open_scene(small_scene).clients
    models = [train_epochs(first_model(), shard, 1, 2).state_dict() for shard in shards]
    weights = np.array([1 if strategy == "fedavg" else s.manifest.size for s in shards])
    shares = (weights / weights.sum()).tolist()
    mean = {k: sum(m[k] * s for m, s in zip(models, shares, strict=True)) for k in models[0]}
    assert_has_weights(run, mean)
