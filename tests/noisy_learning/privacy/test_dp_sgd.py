from dataclasses import replace

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn

from noisy_learning.arrays import BUFFERS, PARAMETERS
from noisy_learning.data.samples import Batch
from noisy_learning.methods import METHODS
from noisy_learning.methods.base import Method, Progress
from noisy_learning.models.cnn import CNN
from noisy_learning.models.mlp import MLP
from noisy_learning.models.norm import replace_batch_norm
from noisy_learning.privacy import dp_sgd
from noisy_learning.privacy.accounting import Release
from noisy_learning.privacy.dp_sgd import clipped_sum, refusal, train_privately
from noisy_learning.training.learner import Learner, Visit
from noisy_learning.training.network import Network
from noisy_learning.training.optimizer import Optimizer
from tests.noisy_learning.methods.rigs import at, make

CPU, SHAPE = torch.device("cpu"), (1, 8, 8)


class Images:
    """Stands in for `Samples`."""

    device, is_augmented = CPU, False

    def __init__(self, size=7, scale=30.0):
        torch.manual_seed(0)
        self.inputs, self.labels = scale * torch.randn(size, *SHAPE), torch.arange(size) % 3

    def __len__(self):
        return len(self.labels)

    def batch(self, indices):
        return Batch(self.inputs[indices], self.labels[indices], indices)


class Remembering(nn.Linear):
    """It carries what it has seen from one call to the next."""

    def __init__(self):
        super().__init__(64, 3)
        self.register_buffer("seen", torch.zeros(64))

    def forward(self, inputs):
        self.seen += inputs.flatten(1).sum(0)
        return super().forward(inputs.flatten(1) + self.seen)


class Branching(Method):
    """A user's loss that cannot be vectorised, and that looks across its batch."""

    def loss(self, model, batch, state, moment):
        losses = nn.functional.cross_entropy(model(batch.inputs), batch.labels, reduction="none")
        weight = moment.rng.random() + batch.indices.sum().item()
        return weight * losses[losses >= losses.median()].mean()


def with_batch_norm(norm):
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(144, 3))
    replace_batch_norm(model, norm)
    return model


MODELS = {
    "cnn": lambda: CNN(SHAPE, 3),
    "dropout": lambda: nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 3)),
    "frozen": lambda: with_batch_norm("frozen"),
    "group": lambda: with_batch_norm("group"),
    "remembering": Remembering,
}


def network_of(model):
    torch.manual_seed(1)
    return Network(model(), CPU)


def method_of(name):
    return Branching(None, None) if name == "branching" else make(name, shape=(8, 8, 1))


def test_the_sum_is_that_of_opacus():
    samples, network = Images(scale=0.1), network_of(lambda: MLP(SHAPE, 3))
    model = MLP(SHAPE, 3)
    model.load_state_dict(network.named_weights())
    plain = torch.optim.SGD(model.parameters())
    optimizer = DPOptimizer(plain, noise_multiplier=0, max_grad_norm=1, expected_batch_size=1)
    logits = GradSampleModule(model)(samples.inputs.requires_grad_())
    nn.functional.cross_entropy(logits, samples.labels).backward()
    optimizer.pre_step()
    theirs = torch.cat([each.grad.flatten() for each in model.parameters()])
    ours = clipped_sum(network, make("ce"), Images(scale=0.1), torch.arange(7), at())
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def test_a_short_gradient_is_kept_and_laid_out_like_the_parameters():
    samples, network, method = Images(), network_of(MODELS["cnn"]), make("mae", "scale=0.01")
    ours = clipped_sum(network, method, samples, torch.arange(7), at())
    network.gradient.zero_()
    method.loss(network.module, samples.batch(torch.arange(7)), {}, at()).backward()
    torch.testing.assert_close(ours, 7 * network.gradient)


@pytest.mark.parametrize(
    ("model", "method"),
    [*((model, "ce") for model in MODELS), ("dropout", "branching"), ("cnn", "sce")],
)
def test_one_sample_moves_the_sum_by_at_most_one(model, method, monkeypatch):
    monkeypatch.setattr(dp_sgd, "MOST_AT_ONCE", 3)
    samples, network, every = Images(), network_of(MODELS[model]), torch.arange(7)
    before = network.weights()
    whole, *without = (
        clipped_sum(network, method_of(method), samples, every[every != left_out], at())
        for left_out in (-1, 0, 1, 2, 6)
    )
    changes = [float((whole - each).norm()) for each in without]
    assert 0.99 < max(changes) <= 1
    np.testing.assert_equal(network.weights(), before)


def test_no_seed_tells_a_samples_augmentation():
    class Augmented(Images):
        is_augmented = True

        def batch(self, indices):
            batch = super().batch(indices)
            return replace(batch, inputs=batch.inputs * torch.rand(batch.inputs.shape))

    sums = [
        clipped_sum(network_of(MODELS["cnn"]), make("ce"), Augmented(), torch.arange(3), at())
        for _ in range(2)
    ]
    assert not torch.allclose(*sums)


def test_no_sample_and_a_broken_one_add_nothing():
    samples, network = Images(), network_of(MODELS["cnn"])
    samples.inputs[2] = torch.nan
    none, two, three = (
        clipped_sum(network, make("ce"), samples, torch.arange(size), at()) for size in (0, 2, 3)
    )
    assert not none.any()
    torch.testing.assert_close(two, three)


def train(model, release, hook=None):
    optimizer = Optimizer(lr=1, momentum=0, weight_decay=0)
    learner = Learner(make("ce"), lambda: network_of(model), optimizer, seed=1)
    visit = Visit("a", Images(), learner.network.weights(), {}, {}, Progress(1, 1))
    trained = train_privately(learner, visit, release, 10, hook)
    return {name: trained[name] - visit.weights[name] for name in trained}


def test_local_steps_carry_the_stated_noise_which_no_seed_repeats():
    first, second = (train(lambda: MLP(SHAPE, 3), Release(3, 0.5, 4))[PARAMETERS] for _ in range(2))
    assert first.std() == pytest.approx(3 * 4**0.5 / 10, rel=0.02)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_local_steps_obey_the_hook_and_send_no_buffer():
    change = train(Remembering, Release(1, 1, 2), lambda _, gradient: gradient.fill_(1))
    assert change[PARAMETERS] == pytest.approx(-2)
    assert not change[BUFFERS].any()


def test_only_methods_with_a_loss_for_each_sample_pass():
    network = network_of(MODELS["cnn"])
    passing = {name for name in METHODS if not refusal(method_of(name), network)}
    assert passing >= {"ce", "sce", "gce", "mae", "fedlsr"}
    assert not passing & {"mixup", "coteaching", "sift", "logit-adjust", "fedcorr", "m-dyr-h"}
    for hook in ("prepare", "summarise", "adjust_gradient", "adjust_update"):
        assert refusal(type("Hooked", (Branching,), {hook: print})(None, None), network)
    assert "Mixup" in refusal(make("gce", "mixup=1"), network)
    assert refusal(method_of("branching"), network) is None


def test_layers_that_keep_statistics_are_refused():
    assert "--norm group" in refusal(make("ce"), network_of(lambda: with_batch_norm("batch")))
    tracking = network_of(lambda: nn.InstanceNorm2d(1, affine=True, track_running_stats=True))
    assert "track_running_stats" in refusal(make("ce"), tracking)
    assert not any(refusal(make("ce"), network_of(MODELS[name])) for name in ("frozen", "group"))
