import numpy as np
import pytest

from tests.noisy_learning.methods import rigs
from tests.noisy_learning.methods.rigs import Echo, Held, at, make, softmax, value


def test_worked_value():
    """p = (1/2, 1/4, 1/4) and t = 0.3 p, so the loss is ln 2 + 3 ln(1 - 0.3 x 3/8)."""
    method, held = make("elr"), Held(np.log([[2, 1, 1]]), [0])
    state = method.prepare(Echo(), held, {}, at())
    assert value(method, held, state) == pytest.approx(0.335107, abs=2e-6)


def test_targets_are_a_moving_average_of_earlier_predictions():
    (rows, labels), shift = rigs.random_rows(), (1.0, 0.0, -1.0)
    method, held = make("elr", "beta=0.6,weight=2"), Held(rows, labels)
    state = method.prepare(Echo(), held, method.prepare(Echo(shift), held, {}, at()), at())
    targets = 0.4 * softmax(rows) + 0.6 * 0.4 * softmax(rows + shift)
    losses = rigs.entropies(rows, labels) + 2 * np.log(1 - (targets * softmax(rows)).sum(1))
    assert value(method, held, state) == pytest.approx(losses.mean(), abs=1e-3)


def test_it_pulls_towards_the_early_prediction_against_a_wrong_label():
    method, state = make("elr"), {}
    for _ in range(10):
        state = method.prepare(Echo(), Held([[6, 0, 0]], [1]), state, at())
    model = Echo()
    method.loss(model, Held([[2, 0, 0]], [1]).whole(), state, at()).backward()
    assert model.shift.grad[0] < 0
