import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import beta
from sklearn import metrics

from fedsift.evaluation.bootstrap import Bootstrap, Predictions
from noisy_learning.metrics.counts import exact_scores


def predictions(size, classes=3):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(size, classes)).round()  # with ties
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return Predictions(softmax(logits, axis=1), labels, logits.argmax(1))


def test_a_resample_is_scored_as_scikit_learn_scores_its_weights():
    ours, bootstrap = predictions(200), Bootstrap(200, 3, None)

    found, weights = bootstrap.scores(ours), {"sample_weight": bootstrap._weights[:, 7]}

    pair = ours.labels, ours.predicted
    assert [found.overall[name][7] for name in ("accuracy", "balanced_accuracy", "auroc")] == (
        pytest.approx(
            [
                metrics.accuracy_score(*pair, **weights),
                metrics.balanced_accuracy_score(*pair, **weights),
                metrics.roc_auc_score(
                    ours.labels, ours.probabilities, multi_class="ovr", **weights
                ),
            ]
        )
    )
    precision = metrics.precision_score(*pair, average=None, **weights)
    assert found.by_class["precision"][:, 7] == pytest.approx(precision)


def test_copies_within_a_group_do_not_narrow_the_interval():
    few, groups = predictions(100), np.repeat(np.arange(100), 9)
    copied = Predictions(*(each[groups] for each in vars(few).values()))

    def width(own, by):
        bootstrap = Bootstrap(len(own.labels), 3, by)
        low, high = bootstrap.intervals(bootstrap.scores(own).overall)["accuracy"]
        return high - low

    share = (few.labels == few.predicted).mean()
    usual = 2 * 1.96 * np.sqrt(share * (1 - share) / 100)
    assert width(few, None) == pytest.approx(usual, rel=0.1)
    assert width(copied, -groups * 10**15) == pytest.approx(usual, rel=0.1)
    assert width(copied, None) == pytest.approx(usual / 3, rel=0.1)


def test_too_few_groups_give_no_interval():
    bootstrap = Bootstrap(100, 3, np.arange(100) % 2)

    assert bootstrap.intervals(bootstrap.scores(predictions(100)).overall) == {}


def test_twenty_right_of_twenty_is_not_certainty():
    labels, bootstrap = np.arange(40) % 2, Bootstrap(40, 2, None)
    flawless = Predictions(0.1 + 0.8 * np.eye(2)[labels], labels, labels)
    first = {name: each[0] for name, each in bootstrap.scores(flawless).by_class.items()}

    found = bootstrap.around(
        exact_scores(flawless.probabilities, labels, "ab").per_class["a"], first
    )

    jeffreys = pytest.approx((beta.ppf(0.025, 20.5, 0.5), 1), abs=0.02)
    assert found == dict.fromkeys(("recall", "specificity", "precision"), jeffreys)
