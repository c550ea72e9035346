import numpy as np
import pytest
import torch
from scipy.stats import kstest

from noisy_learning.privacy.noise import gaussian, poisson_sample


def test_noise_is_normal_with_the_stated_deviation():
    noise = gaussian((400, 500), 3.0)
    assert noise.shape == (400, 500)
    assert noise.std() == pytest.approx(3.0, rel=0.01)
    assert kstest(noise.ravel() / 3, "norm").pvalue > 1e-9
    assert len(np.unique(noise)) == noise.size


def test_no_seed_repeats_a_draw():
    def draw():
        np.random.seed(0)
        torch.manual_seed(0)
        return gaussian(8, 1.0), poisson_sample(200, 0.5)

    for first, second in zip(draw(), draw(), strict=True):
        assert not np.array_equal(first, second)


def test_a_poisson_sample_has_a_binomial_size():
    sizes = [len(poisson_sample(100, 0.2)) for _ in range(4000)]
    assert np.mean(sizes) == pytest.approx(20, abs=0.4)
    assert np.var(sizes) == pytest.approx(16, abs=2.5)
    assert poisson_sample(3, 1.0).tolist() == [0, 1, 2]
    assert poisson_sample(0, 0.5).size == poisson_sample(9, 0.0).size == 0
