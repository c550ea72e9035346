"""Scores from counts against scikit-learn, and calibration against a known truth."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from noisy_learning.arrays import add_weighted
from noisy_learning.metrics import calibration, histograms
from noisy_learning.metrics.counts import count, exact_scores, scores_from


def predictions(size, classes, spread=2.0, bias=0.0, seed=0):
    """Logits, and labels that are drawn with just their probabilities."""
    rng = np.random.default_rng(seed)
    logits = spread * rng.normal(size=(size, classes)) + bias
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def test_counts_that_are_added_up_give_scikit_learns_scores():
    logits, labels = predictions(900, 4)
    shares, total = softmax(logits, axis=1), {}
    for rows in np.split(labels.argsort(), [50, 500]):  # no client has every class
        add_weighted(total, count(shares[rows], labels[rows]), np.float64(1))

    scores, predicted = scores_from(total, [None] * 4, "abcd"), shares.argmax(1)

    precision, recall, _, support = metrics.precision_recall_fscore_support(labels, predicted)
    specificity = [metrics.recall_score(labels != own, predicted != own) for own in range(4)]
    found = [[c.precision, c.recall, c.support, c.specificity] for c in scores.per_class.values()]
    np.testing.assert_allclose(found, np.c_[precision, recall, support, specificity])
    assert scores.accuracy == metrics.accuracy_score(labels, predicted)
    assert scores.balanced_accuracy == pytest.approx(recall.mean())
    assert scores.confusion == metrics.confusion_matrix(labels, predicted).tolist()
    assert scores.majority_accuracy == support.max() / 900


def test_the_calibration_error_is_the_weighted_gap_in_each_bin():
    shares = np.array([[0.9, 0.1]] * 3 + [[0.45, 0.55]])

    scores = exact_scores(shares, np.array([0, 0, 1, 1]), "ab")

    assert scores.calibration_error == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.45)


def test_absent_classes_have_no_scores_and_count_in_no_mean():
    shares = np.array([[0.8, 0.1, 0.1], [0.1, 0.2, 0.7], [0.1, 0.8, 0.1]])

    scores, one = (exact_scores(shares, np.array(y), "abc") for y in ([0, 1, 1], [1, 1, 1]))

    assert (scores.balanced_accuracy, scores.auroc) == (0.75, 1)
    assert (scores.per_class["c"].recall, scores.per_class["c"].auroc) == (None, None)
    assert (one.auroc, one.per_class["b"].specificity) == (None, None)


@pytest.mark.parametrize(
    "case",
    [
        {"size": 3000, "classes": 5},
        {"size": 25, "classes": 2},
        {"size": 400, "classes": 2, "spread": 1e-3, "bias": [3, 0]},
        {"size": 400, "classes": 3, "spread": 0},
        {"size": 400, "classes": 3, "spread": 40},
    ],
    ids=["usual", "few", "nearly one score", "ties", "saturated"],
)
def test_auroc_from_histograms_is_within_its_tolerance(case):
    logits, labels = predictions(**case)
    labels[::7] = 0  # mistakes among the surest predictions too
    shares, classes = softmax(logits, axis=1), case["classes"]
    edges = np.tile(histograms.even_edges(), (classes, 1))

    for _ in range(histograms.MOST_PASSES):
        counts = histograms.histograms(shares, labels, edges).astype(float)
        if histograms.worst_error(counts) <= histograms.TOLERANCE:
            break
        edges = histograms.redrawn(counts, edges)

    exact = [metrics.roc_auc_score(labels == own, shares[:, own]) for own in range(classes)]
    assert histograms.aurocs(counts) == pytest.approx(exact, abs=histograms.TOLERANCE)
    at_hand = exact_scores(shares, labels, "abcde"[:classes]).per_class.values()
    assert [each.auroc for each in at_hand] == pytest.approx(exact, abs=1e-12)


def with_noise(labels, classes, rate):
    rng = np.random.default_rng(1)
    others = (labels + rng.integers(1, classes, len(labels))) % classes
    return np.where(rng.random(len(labels)) < rate, others, labels)


@pytest.mark.parametrize("rate", [0, 0.4])
@pytest.mark.parametrize("temperature", [0.5, 2])
def test_the_temperature_is_that_of_the_true_classes(rate, temperature):
    logits, labels = predictions(6000, 6, spread=4)
    given, mistakes = with_noise(labels, 6, rate), calibration.uniform_mistakes(6)

    found = calibration.fit(calibration.losses(logits * temperature, given, mistakes))

    assert found[0] == pytest.approx(temperature, rel=0.15)
    assert found[1] == pytest.approx(rate, abs=0.03)


def test_a_threshold_finds_its_share_of_the_true_class_despite_wrong_labels():
    logits, labels = predictions(6000, 2, bias=[2, 0])
    given, mistakes = with_noise(labels, 2, 0.2), calibration.uniform_mistakes(2)

    counts = calibration.own_class_histograms(logits, given, mistakes, 0.2)

    threshold = np.interp(0.9, calibration.SENSITIVITIES, calibration.thresholds(counts[1]))
    found = softmax(logits, axis=1)[labels == 1, 1] >= threshold
    assert found.mean() == pytest.approx(0.9, abs=0.02)


def test_labels_that_go_astray_one_way_are_fitted_by_their_pattern():
    logits, labels = predictions(6000, 6, spread=4)
    given = np.where(np.random.default_rng(1).random(6000) < 0.4, (labels + 1) % 6, labels)
    counted = calibration.counted_mistakes(metrics.confusion_matrix(labels, given))

    found = calibration.fit(calibration.losses(logits, given, counted))

    assert (counted.argmax(1) == (np.arange(6) + 1) % 6).all()
    assert found == pytest.approx((1, 0.4), rel=0.15)
