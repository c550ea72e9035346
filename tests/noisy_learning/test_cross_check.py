import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score

from noisy_learning.label_quality import cross_check as module
from noisy_learning.label_quality.audit import find_wrong_labels
from noisy_learning.label_quality.cross_check import Basis, cross_check
from noisy_learning.label_quality.held_out import linear_opinion

PIXELS, DIGITS = load_digits(return_X_y=True)


def digits(size, wrong):
    """Pixels, true classes, and labels of which the first `wrong` are wrong."""
    rows = np.random.default_rng(0).permutation(size)  # the digits are stored by writer
    truth, labels = DIGITS[rows], DIGITS[rows]
    labels[:wrong] = (truth[:wrong] + np.random.default_rng(0).integers(1, 10, wrong)) % 10
    return PIXELS[rows].astype(np.float32), truth, labels


def network(answers, classes=10):
    """The logits and the features of a network that gives these answers."""
    noise = np.random.default_rng(1).normal(size=(len(answers), classes))
    logits = (10 * np.eye(classes)[answers] + noise).astype(np.float32)
    return logits, logits


@pytest.mark.parametrize(("wrong", "memorised"), [(91, 91), (91, 45), (20, 20)])
def test_memorised_labels_are_found_from_the_inputs(wrong, memorised):
    pixels, truth, labels = digits(200, wrong)
    answers = np.r_[labels[:memorised], truth[memorised:]]

    verdicts, basis = cross_check(*network(answers), pixels, labels)

    assert basis is Basis.INPUTS
    assert f1_score(labels != truth, verdicts.flagged) > 0.9
    assert (verdicts.suggested == truth).mean() > 0.85
    assert ((verdicts.suggested != labels) == verdicts.flagged).all()


@pytest.mark.parametrize("wrong", [0, 91])
def test_a_network_that_has_learnt_the_classes_draws_no_alarm(wrong):
    pixels, truth, labels = digits(200, wrong)

    verdicts, basis = cross_check(*network(truth), pixels, labels)

    assert basis is Basis.FEATURES
    assert (verdicts.suggested == truth).all()


def test_features_expose_labels_that_only_the_last_layer_has_fitted():
    pixels, truth, labels = digits(200, 40)

    verdicts, basis = cross_check(network(labels)[0], network(truth)[1], pixels, labels)

    assert basis is Basis.FEATURES
    assert (verdicts.suggested == truth).all()


def test_a_head_that_cannot_know_a_classs_name_does_not_overrule_the_network():
    threes = DIGITS == 3
    labels = np.where(np.arange(threes.sum()) % 5 < 2, 3, 4)
    pixels = PIXELS[threes].astype(np.float32)

    verdicts, basis = cross_check(*network(DIGITS[threes]), pixels, labels)

    assert basis is Basis.OUTPUTS
    assert (verdicts.flagged == (labels == 4)).all()


def test_it_cannot_tell_from_inputs_that_say_nothing():
    pixels, _, labels = digits(200, 91)

    _, basis = cross_check(*network(labels), np.random.default_rng(0).permutation(pixels), labels)

    assert basis is Basis.UNCHECKED


@pytest.mark.parametrize(("size", "kinds"), [(1, 1), (10, 2), (300, 1), (300, 100)])
def test_it_cannot_tell_without_enough_samples_to_compare(size, kinds):
    labels = np.arange(size) % kinds
    logits, features = network(labels, classes=100)

    verdicts, basis = cross_check(logits, features, features, labels)

    assert basis is Basis.TOO_FEW
    assert (verdicts.log_odds == find_wrong_labels(logits, labels).log_odds).all()


def test_identical_inputs_give_finite_scores():
    labels = np.arange(100) % 2
    logits, _ = network(labels)
    same = np.ones((100, 3), np.float32)

    assert np.isfinite(cross_check(logits, same, same, labels)[0].log_odds).all()


def test_a_large_shard_is_judged_in_parts(monkeypatch):
    monkeypatch.setattr(module, "PART", 400)
    pixels, truth, labels = digits(601, 200)

    verdicts, _ = cross_check(network(labels)[0], None, pixels, labels)

    assert f1_score(labels != truth, verdicts.flagged) > 0.85


def test_a_head_does_not_repeat_labels_that_it_could_fit():
    rng = np.random.default_rng(0)
    labels = rng.choice([2, 5, 7], 90)

    opinion = linear_opinion(rng.normal(size=(90, 300)).astype(np.float32), labels)

    assert set(opinion.predicted) <= {2, 5, 7}
    assert (opinion.predicted == labels).mean() < 0.5
