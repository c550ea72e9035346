import numpy as np
import pytest

from noisy_learning.linear import pooled, server
from noisy_learning.linear.features import one_hot
from noisy_learning.linear.unseen_logits import unseen_logits


def fitted(features, labels):
    state = server.start(1, features.shape[1], 3, sift=False, penalty=20, exchanges=40)
    return pooled.train(state, [(features, labels)])


def centred_logits(state, features):
    weight, bias = server.head(state)
    logits = features @ weight.T + bias
    return logits - logits.mean(1, keepdims=True)


@pytest.mark.parametrize("copies", [1, 3])
def test_it_is_near_a_head_that_was_fitted_without_the_sample_or_its_group(copies):
    rng, groups = np.random.default_rng(0), np.tile(np.arange(120), copies)
    labels, features = rng.integers(3, size=120)[groups], rng.normal(size=(120, 30))[groups]
    features = (features + 0.05 * rng.normal(size=features.shape)).astype(np.float32)
    state = fitted(features, labels)

    unseen = unseen_logits(features, one_hot(labels, 3), server.removal(state), groups)[:8]

    refits = (fitted(features[groups != n], labels[groups != n]) for n in range(8))
    exact = np.vstack([centred_logits(each, features[[n]]) for n, each in enumerate(refits)])
    error = unseen - unseen.mean(1, keepdims=True) - exact
    assert np.linalg.norm(error) < 0.25 * np.linalg.norm(
        centred_logits(state, features[:8]) - exact
    )
