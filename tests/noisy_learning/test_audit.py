import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score

from noisy_learning.label_quality.audit import find_wrong_labels, flip_rates


def shard(size=4000, classes=5, signal=4.0, held=None):
    """True classes, and the logits of the best model that there is for them."""
    rng = np.random.default_rng(0)
    truth = rng.integers(held or classes, size=size)
    return truth, signal * (signal * np.eye(classes)[truth] + rng.normal(size=(size, classes)))


def flipped(truth, kind, classes=5):
    rng = np.random.default_rng(1)
    step = 1 if kind == "asym" else rng.integers(1, classes, size=len(truth))
    return (truth + step * (rng.random(len(truth)) < 0.4)) % classes


@pytest.mark.parametrize("held", [5, 2])
@pytest.mark.parametrize("kind", ["sym", "asym"])
def test_it_finds_the_wrong_labels_and_the_right_ones(kind, held):
    truth, logits = shard(held=held)
    labels = flipped(truth, kind)

    verdicts = find_wrong_labels(logits, labels)

    assert f1_score(labels != truth, verdicts.flagged) > 0.98
    assert (verdicts.suggested == truth).mean() > 0.98
    assert ((verdicts.suggested != labels) == (verdicts.scores > 0.5)).all()


def test_it_works_with_a_model_that_has_learnt_the_noise_rates():
    truth, logits = shard()
    labels = flipped(truth, "asym")
    learnt = np.log(softmax(logits, axis=1) @ (0.6 * np.eye(5) + 0.4 * np.roll(np.eye(5), 1, 1)))

    assert f1_score(labels != truth, find_wrong_labels(learnt, labels).flagged) > 0.95


@pytest.mark.parametrize("overconfidence", [1, 10])
def test_a_models_own_mistakes_are_not_blamed_on_clean_labels(overconfidence):
    truth, logits = shard(signal=2.0)
    assert (logits.argmax(1) != truth).mean() > 0.15

    assert find_wrong_labels(overconfidence * logits, truth).flagged.mean() < 0.02


def test_scores_are_chances():
    truth, logits = shard(signal=2.0)
    labels = flipped(truth, "sym")

    scores = find_wrong_labels(5 * logits, labels).scores

    for band in np.array_split(scores.argsort(), 5):
        assert scores[band].mean() == pytest.approx((labels != truth)[band].mean(), abs=0.07)


def test_flip_rates_are_the_clients_own():
    truth, logits = shard()

    assert flip_rates(logits, flipped(truth, "asym"))[1] == pytest.approx(
        [0, 0.6, 0.4, 0, 0], abs=0.06
    )


@pytest.mark.parametrize(("size", "classes"), [(1, 2), (10, 100)])
def test_a_tiny_shard_with_huge_logits(size, classes):
    truth, logits = shard(size, classes, signal=100.0)
    labels = np.r_[truth[:-1], (truth[-1] + 1) % classes]

    verdicts = find_wrong_labels(logits.astype(np.float32), labels)

    assert verdicts.flagged.tolist() == [False] * (size - 1) + [True]
    assert np.isfinite(verdicts.scores).all()
