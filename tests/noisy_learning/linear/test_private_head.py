import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, log_loss

from noisy_learning.linear import private
from noisy_learning.linear.audit import audit
from noisy_learning.linear.noise import can_tell

CLASSES, WIDTH = 4, 16
LENGTH = WIDTH**0.5


def blobs(count, seed=0, spread=0.8):
    means = 0.6 * np.random.default_rng(99).normal(size=(CLASSES, WIDTH))
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % CLASSES
    return (means[labels] + spread * rng.normal(size=(count, WIDTH))).astype(np.float32), labels


def fitted(features, labels, deviation, classes=CLASSES, seed=0):
    rng = np.random.default_rng(seed)

    def noised(sums, deviation):
        return {name: each + rng.normal(0, deviation, each.shape) for name, each in sums.items()}

    sums = private.clipped_sums(features, labels, classes, LENGTH)
    known = private.solve(noised(sums, deviation), deviation, LENGTH)
    slopes = private.clipped_slopes(features, labels, known)
    return private.with_temperature(known, noised(slopes, 4 * deviation))


def logits(known, features):
    weight, bias = private.head(known)
    return features @ weight.T + bias


@pytest.mark.parametrize("scale", [0, 0.3, 1, 30, 1e15, np.nan])
def test_one_sample_moves_each_sum_by_at_most_one(scale):
    features, labels = blobs(200)
    known = fitted(features, labels, 1)
    features[0] *= scale * LENGTH / np.linalg.norm(features[0])
    labels[0] = (labels[0] + 1) % CLASSES
    for sums_of in (
        lambda rows: private.clipped_sums(features[rows], labels[rows], CLASSES, LENGTH),
        lambda rows: private.clipped_slopes(features[rows], labels[rows], known),
    ):
        whole, without = sums_of(slice(None)), sums_of(slice(1, None))
        change = np.sqrt(sum(np.square(whole[name] - without[name]).sum() for name in whole))
        assert change <= 1 + 1e-5
        assert change > 0.999 or not scale >= 30


def test_without_noise_it_is_ridge_regression():
    features, labels = blobs(300)
    known = private.solve(private.clipped_sums(features, labels, CLASSES, 99), 0, 99, penalty=7)
    expected = Ridge(7).fit(features, np.eye(CLASSES)[labels])
    np.testing.assert_allclose(known["weights"], expected.coef_.T, atol=1e-5)


def test_it_learns_through_noise_and_its_probabilities_hold():
    test, answers = blobs(3000, seed=1, spread=1.2)
    exact, noised = (logits(fitted(*blobs(3000, spread=1.2), each), test) for each in (0, 4))
    assert (noised.argmax(1) == answers).mean() > (exact.argmax(1) == answers).mean() - 0.03
    half, ours, double = (log_loss(answers, softmax(noised * t, axis=1)) for t in (0.5, 1, 2))
    assert ours < min(half, double)


def test_a_class_that_nobody_holds_is_hardly_predicted():
    features, labels = blobs(2000)
    for seed in range(5):
        known = fitted(features, labels, 4, CLASSES + 2, seed)
        assert (logits(known, features).argmax(1) >= CLASSES).mean() < 0.02


def test_a_client_audits_its_own_labels_from_the_noised_head():
    features, truth = blobs(3000)
    is_wrong = np.random.default_rng(1).random(3000) < 0.2
    labels = (truth + is_wrong * np.random.default_rng(2).integers(1, CLASSES, 3000)) % CLASSES
    own = np.flatnonzero(truth < 2)[:500]
    found = audit(features[own], labels[own], fitted(features, labels, 4), trained_on=True)
    assert f1_score(is_wrong[own], found.flagged) > 0.85


@pytest.mark.parametrize("count", [1, 40])
def test_too_few_samples_give_a_finite_head_that_flags_nothing(count):
    features, labels = blobs(count)
    known = fitted(features, labels, 30)
    assert np.isfinite(logits(known, features)).all()
    assert not can_tell(known)
    assert not audit(features, labels, known, trained_on=True).flagged.any()
