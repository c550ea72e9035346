"""A model whose logits are its inputs, so that a test can state them."""

import numpy as np
import torch
from torch import nn

from fedsift_base.options import parse_options
from fedsift_base.registry import look_up
from noisy_data.schema.task import Task
from noisy_learning.data.samples import Batch
from noisy_learning.methods import METHODS
from noisy_learning.methods.base import Moment, Setup


def make(name, options="", classes=3, shape=(1, 3, 1), strategy="weighted-fedavg"):
    channels = shape[2]
    task = Task(
        dataset="toy",
        classes=tuple(map(str, range(classes))),
        shape=shape,
        mean=(0.5,) * channels,
        std=(0.25,) * channels,
    )
    kind = look_up("method", name, METHODS)
    return kind(parse_options(kind.Options, options, name), Setup(task, strategy, False))


class Echo(nn.Module):
    def __init__(self, shift=(0.0, 0.0, 0.0)):
        super().__init__()
        self.shift = nn.Parameter(torch.tensor(shift))
        self.seen = []

    def forward(self, inputs):
        self.seen.append(inputs.flatten(1))
        return inputs.flatten(1) + self.shift


class Held:
    """Stands in for `Samples`."""

    def __init__(self, rows, labels):
        self.inputs = torch.as_tensor(rows, dtype=torch.float32)[:, None, None, :]
        self.labels = torch.as_tensor(labels)
        self.device = self.labels.device

    def __len__(self):
        return len(self.labels)

    def whole(self):
        return Batch(self.inputs, self.labels, torch.arange(len(self)))

    def logits(self, model, indices=None, *, augment=False):
        return model(self.inputs if indices is None else self.inputs[indices]).detach()


def at(round=100, rounds=100, *, epoch=0, advice=None, global_model=None):
    return Moment(round, rounds, epoch, advice or {}, 7, lambda: global_model or Echo())


def draws(size, alpha):
    """The share and the partners that the next loss will draw."""
    torch.manual_seed(3)
    partners = torch.randperm(size).numpy()
    torch.manual_seed(3)
    return np.random.default_rng(7).beta(alpha, alpha), partners


def random_rows(size=8):
    rng = np.random.default_rng(size)
    return 2 * rng.normal(size=(size, 3)), rng.integers(3, size=size)


def learnt_shard(size=300, wrong=90):
    """Samples that `Echo` gets right, of which the first `wrong` have a wrong label."""
    truth = np.arange(size) % 3
    rows = 4 * np.eye(3)[truth] + 0.3 * np.random.default_rng(0).normal(size=(size, 3))
    return Held(rows, (truth + (np.arange(size) < wrong)) % 3), torch.as_tensor(truth)


def softmax(rows):
    return np.exp(rows) / np.exp(rows).sum(-1, keepdims=True)


def given(probabilities, labels):
    return probabilities[np.arange(len(labels)), labels]


def entropies(rows, labels):
    return -np.log(given(softmax(rows), labels))


def imbalance(probabilities):
    return np.sum(np.log(1 / 3 / probabilities.mean(0)) / 3)


def value(method, held, state=None, moment=None, model=None):
    return method.loss(model or Echo(), held.whole(), state or {}, moment or at()).item()
