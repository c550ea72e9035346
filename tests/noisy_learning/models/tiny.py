"""Small models and data that the tests of models, devices and stock strategies share."""

import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import fedsift
from noisy_data.schema.task import Task
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.build import Recipe, write_scene
from noisy_data.synthesis.dataset import Dataset
from noisy_learning.methods.base import Method

CPU = torch.device("cpu")
NORMED = f"{__name__}:normed"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def normed(shape, classes):
    """A user's model, with BatchNorm after a convolution and after a linear layer."""
    return nn.Sequential(
        nn.Conv2d(shape[0], 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(8 * math.prod(shape[1:]), 16),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.Linear(16, classes),
    )


class Plain(Method):
    def __init__(self):
        super().__init__(None, None)

    def loss(self, model, batch, state, moment):
        return nn.functional.cross_entropy(model(batch.inputs), batch.labels)


def make_scene(
    out, *, size=60, clients=3, shape=(8, 8, 3), classes=3, dataset="patterns", **recipe
):
    """Noisy images that are copies of one pattern for each class."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(200, size=(classes, *shape))

    def split(count):
        labels = np.arange(count) % classes
        return (patterns[labels] + rng.integers(56, size=(count, *shape))).astype(np.uint8), labels

    task = Task(
        dataset=dataset,
        classes=tuple(map(str, range(classes))),
        shape=shape,
        mean=(0.4, 0.5, 0.6)[: shape[2]],
        std=(0.2, 0.3, 0.4)[: shape[2]],
    )
    write_scene(
        Dataset(task, *split(size), *split(4 * classes)), Recipe.parse(clients, **recipe), out
    )
    return open_scene(out)


def train(scene, out, **settings):
    defaults = {"model": NORMED, "rounds": 1, "batch_size": 8, "workers": 1, "device": "cpu"}
    return fedsift.run(scene=scene.folder, out=out, **defaults | settings)


def saved_model(run):
    return load_file(run / "model.safetensors")


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)
