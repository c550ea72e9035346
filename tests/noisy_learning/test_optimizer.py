import numpy as np
import pytest
import torch

from noisy_learning.training.optimizer import GlobalUpdate, Optimizer

REFERENCES = {
    "sgd": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.8, weight_decay=0.01),
    "adam": lambda p: torch.optim.Adam(p, lr=0.1, betas=(0.8, 0.999), weight_decay=0.01),
    "adamw": lambda p: torch.optim.AdamW(p, lr=0.1, betas=(0.8, 0.999), weight_decay=0.01),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_steps_equal_torchs_own_optimiser(name):
    ours, theirs = torch.tensor([1.0, -2, 3]), torch.tensor([1.0, -2, 3], requires_grad=True)
    optimizer, reference = Optimizer(name, 0.1, 0.8, 0.01), REFERENCES[name]([theirs])
    state = optimizer.fresh_state(ours)

    for gradient in torch.randn(5, 3, generator=torch.Generator().manual_seed(0)):
        optimizer.step(ours, gradient.clone(), state, 0)
        theirs.grad = gradient
        reference.step()

    torch.testing.assert_close(ours, theirs.detach())


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [1, 1, 1, 1, 1]),
        ("cosine", [1, 0.8550, 0.505, 0.01, 0.01]),
        ("linear", [1, 0.7525, 0.505, 0.01, 0.01]),
        ("step", [1, 1, 0.1, 0.01, 0.01]),
    ],
)
def test_schedules_hold_their_last_rate_past_the_horizon(schedule, rates):
    optimizer = Optimizer("sgd", lr=1, momentum=0, weight_decay=0, schedule=schedule)

    for t, rate in zip([0, 0.25, 0.5, 1, 3], rates, strict=True):
        weight = torch.zeros(1)
        optimizer.step(weight, -torch.ones(1), optimizer.fresh_state(weight), t)
        assert weight.item() == pytest.approx(rate, abs=1e-4)


def test_the_average_forgets_the_first_weights_and_then_decays_as_set():
    update = GlobalUpdate(Optimizer(), averaging=0.5)
    carried = update.fresh({"parameters": np.float32([100])}, with_optimizer=False)

    averages = []
    for value in [2] * 20 + [4, 4]:
        weights = {"parameters": np.float32([value])}
        update.average_in(weights, carried)
        averages.append(update.result(weights, carried)["parameters"].item())

    assert (averages[0], *averages[-2:]) == (2, 3, 3.5)
