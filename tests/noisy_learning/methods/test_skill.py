import numpy as np
import pytest
import torch

from noisy_learning.label_quality.skill import agreement, skill_of, wrong_share


def counts(signal, noise, size=20_000):
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=size)
    logits = signal * np.eye(5)[truth] + rng.normal(size=(size, 5))
    labels = (truth + rng.integers(1, 5, size=size) * (rng.random(size) < noise)) % 5
    return agreement(torch.tensor(logits), torch.tensor(labels)) * size


def test_agreement_by_hand():
    logits = torch.tensor([[9.0, 0], [3, 0], [2, 0], [1, 0], [0, 1], [0, 2]])
    labels = torch.tensor([0, 1, 1, 0, 1, 0])

    assert (6 * agreement(logits, labels)).tolist() == pytest.approx([6, 3, 4, 3])


@pytest.mark.parametrize("noise", [0, 0.3, 0.6])
def test_skill_goes_with_the_model_and_not_with_the_noise(noise):
    blind, weak, strong = (skill_of(counts(signal, noise)) for signal in (0, 1, 6))

    assert blind < 0.1
    assert 0.4 < weak < 0.68
    assert strong > 0.95


def test_a_models_mistakes_are_not_counted_as_noise():
    seen = counts(2.0, 0.3)
    shares = seen / seen[0]

    assert 1 - shares[1] > 0.4
    assert wrong_share(shares, skill_of(seen)) == pytest.approx(0.3, abs=0.03)
