import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge

from noisy_learning.linear import pooled, ridge, server
from noisy_learning.linear.audit import audit
from noisy_learning.linear.client import OPERATIONS, reply_shapes
from noisy_learning.linear.features import with_splines
from noisy_learning.linear.groups import group_errors, group_scores
from noisy_learning.linear.noise import one_sided_odds


def blobs(count, classes=4, width=12, spread=0.8, seed=0):
    means = np.random.default_rng(99).normal(size=(classes, width))
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % classes
    return (means[labels] + spread * rng.normal(size=(count, width))).astype(np.float32), labels


def by_class(features, labels, clients=4, truth=None):
    order = np.argsort(labels if truth is None else truth, kind="stable")
    return [(features[rows], labels[rows]) for rows in np.array_split(order, clients)]


def begin(shards, classes=4, **settings):
    return server.start(len(shards), shards[0][0].shape[1], classes, **settings)


def trained(shards, classes=4, **settings):
    return pooled.train(begin(shards, classes, **settings), shards)


def logits(state, features):
    weight, bias = server.head(state)
    return with_splines(features, state["knots"], state["knot_columns"]) @ weight.T + bias


def accuracy(state, features, labels):
    return (logits(state, features).argmax(1) == labels).mean()


@pytest.mark.parametrize(
    ("held", "classes", "clients"), [(4, 4, 1), (4, 4, 7), (2, 2, 3), (2, 4, 3)]
)
@pytest.mark.parametrize("penalty", [None, 5.0])
def test_plain_training_equals_scikit_learn(held, classes, clients, penalty):
    features, labels = blobs(400, held, spread=2.0)
    state = trained(by_class(features, labels, clients), classes, sift=False, penalty=penalty)
    strength = penalty or server.logistic_penalty(state)
    expected = LogisticRegression(C=1 / strength, tol=1e-10).fit(features.astype(float), labels)
    found = softmax(logits(state, features), axis=1)[:, :held]
    np.testing.assert_allclose(found, expected.predict_proba(features), atol=1e-3)


def test_scores_equal_those_of_ridge_refitted_without_the_sample():
    features, labels = blobs(20, width=30)
    shards = [(features, labels)]
    known = server.judge(pooled.train(begin(shards), shards, until="noise")) | {"fitted": True}
    leverages, _ = ridge.leverages_and_errors(features, labels, known)
    scores = ridge.held_out_scores(features, labels, known, leverages)
    for row in range(len(labels)):
        others, targets = np.delete(features, row, 0), np.eye(4)[np.delete(labels, row)]
        refitted = Ridge(known["penalties"][known["choice"]]).fit(others, targets)
        expected = refitted.predict(features[[row]])[0] - targets.mean(0)
        np.testing.assert_allclose(scores[row], expected, atol=1e-3)


@pytest.mark.parametrize("width", [3, 30])
def test_scores_equal_those_of_ridge_refitted_without_the_group(width):
    features, labels = blobs(30, width=width)
    shards, groups = [(features, labels)], np.random.default_rng(0).geometric(0.25, 30)
    state = pooled.train(begin(shards), shards, until="noise", groups=groups)
    known = server.judge(state) | {"groups": groups}
    scores, error = group_scores(features, labels, known), 0
    for rows in (groups == group for group in set(groups)):
        targets = np.eye(4)[labels]
        refitted = Ridge(known["penalties"][known["choice"]]).fit(features[~rows], targets[~rows])
        expected = refitted.predict(features[rows])
        np.testing.assert_allclose(scores[rows], expected - targets[~rows].mean(0), atol=1e-3)
        error += np.square(expected - targets[rows]).sum()
    assert group_errors(features, labels, known)[known["choice"]] == pytest.approx(error, rel=1e-3)


def next_class_noise(labels, rate=0.4):
    return np.where(np.random.default_rng(1).random(len(labels)) < rate, (labels + 1) % 4, labels)


@pytest.mark.parametrize("split_on_truth", [True, False])
def test_sift_undoes_systematic_noise(split_on_truth):
    features, truth = blobs(2000)
    shards = by_class(features, next_class_noise(truth), truth=truth if split_on_truth else None)
    test = blobs(1000, seed=5)
    assert accuracy(trained(shards), *test) > 0.92 > accuracy(trained(shards, sift=False), *test)


@pytest.mark.parametrize("trained_on", [True, False])
def test_the_audit_finds_wrong_labels(trained_on):
    features, truth = blobs(1500)
    state = trained([(features, next_class_noise(truth, 0.3))])
    if not trained_on:
        features, truth = blobs(500, seed=3)
    labels = next_class_noise(truth, 0.3)
    found = audit(features, labels, server.judge(state), trained_on)
    wrong = labels != truth
    assert found.flagged[wrong].mean() > 0.9
    assert found.flagged[~wrong].mean() < 0.06
    assert (found.suggested == truth).mean() > 0.93
    assert found.wrong.mean() == pytest.approx(wrong.mean(), abs=0.03)


def test_labels_that_a_head_could_memorise_are_found():
    features, truth = blobs(80, width=200)
    labels = truth.copy()
    labels[:8] = (labels[:8] + 1) % 4
    assert list(np.flatnonzero(pooled.audit_alone(features, labels, 4).flagged)) == list(range(8))


@pytest.mark.parametrize("curved", [True, False])
def test_splines_are_used_only_if_they_validate_better(curved):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1200, 3)).astype(np.float32)
    signal = np.abs(features[:, 0]) - 0.7 if curved else features[:, 0] / 2
    labels = (5 * signal + rng.logistic(size=1200) > 0).astype(int)
    state = trained(by_class(features[:600], labels[:600]), 2, numeric_columns=[0, 1, 2])
    assert server.head(state)[0][:, 3:].any() == curved
    assert accuracy(state, features[600:], labels[600:]) > 0.75


@pytest.mark.parametrize("sift", [True, False])
def test_replies_have_the_declared_shapes_and_fit_the_budget(sift):
    features, labels = blobs(300, classes=10, width=384, spread=6.0)
    state, cache, sent, exchanges = server.start(1, 384, 10, sift=sift), {}, 0, 0
    while not server.done(state):
        name, request = server.operation(state), server.request(state, 0)
        reply = OPERATIONS[name](features, labels, request, cache)
        assert {key: each.shape for key, each in reply.items()} == reply_shapes(name, request)
        sent += sum(each.nbytes for each in (*request.values(), *reply.values()))
        state, exchanges = server.advance(state, reply, [0]), exchanges + 1
    assert exchanges <= 20
    assert sent < 2e6


def test_a_resumed_run_with_empty_caches_gives_the_same_bits(tmp_path):
    features, truth = blobs(300)
    shards = by_class(features, next_class_noise(truth))
    state = begin(shards, numeric_columns=[0, 1])
    expected = pooled.train(state, shards)
    while not server.done(state):
        np.savez(tmp_path / "state.npz", **server.without_caches(state))
        state = dict(np.load(tmp_path / "state.npz"))
        state = pooled.exchange(state, shards, {client: {} for client in range(4)})
    for found, wanted in zip(server.head(state), server.head(expected), strict=True):
        np.testing.assert_array_equal(found, wanted)


ABSENCES = {
    "late": lambda step, name, client: client == 0 and step < 9,
    "gone": lambda step, name, client: client == 0 and step > 2,
    "flaky": lambda step, name, client: client == step % 6,
    "all at times": lambda step, name, client: step % 3 == 0,
    "one refuses the Gram matrix": lambda step, name, client: name == "gram" and client == 0,
    "all refuse the Gram matrix": lambda step, name, client: name == "gram",
}


@pytest.mark.parametrize("absence", ABSENCES)
@pytest.mark.parametrize("sift", [True, False])
def test_no_class_is_lost_with_its_only_holder(absence, sift):
    shards = by_class(*blobs(800))
    state, caches, step = begin(shards, sift=sift), {client: {} for client in range(4)}, 0
    while not server.done(state):
        name = server.operation(state)
        present = {c: cache for c, cache in caches.items() if not ABSENCES[absence](step, name, c)}
        state, step = pooled.exchange(state, shards, present), step + 1
        assert all(np.isfinite(each).all() for each in server.head(state))
    assert accuracy(state, *blobs(1000, seed=5)) > 0.85  # three classes give 0.75 at most


def test_awkward_features_and_clients_of_one_sample():
    def awkward(features):
        return np.c_[features + 1000, features[:, :3], np.full(len(features), 7)].astype(np.float32)

    features, labels = blobs(60, spread=0.5)
    shards = by_class(awkward(features), labels, clients=60)
    state = trained(shards, classes=6)
    features, labels = blobs(300, spread=0.5, seed=5)
    assert accuracy(state, awkward(features), labels) > 0.97
    assert not any(audit(*shard, server.judge(state), True).flagged[0] for shard in shards)


@pytest.mark.parametrize("labels", [[1], [1, 1, 1], [0, 1, 1]])
def test_with_nothing_to_learn_the_commonest_class_is_predicted(labels):
    features, labels = np.ones((len(labels), 2), np.float32), np.array(labels)
    state = trained([(features, labels)], classes=3)
    assert logits(state, features).argmax(1).tolist() == [1] * len(labels)
    assert np.isfinite(audit(features, labels, server.judge(state), True).wrong).all()


def test_many_classes_with_few_samples_each():
    features, labels = blobs(600, classes=120, width=48)
    state = trained(by_class(features, labels), classes=120)
    assert accuracy(state, *blobs(600, classes=120, width=48, seed=5)) > 0.95


def test_a_weak_head_does_not_condemn_clean_labels():
    features, labels = blobs(300, classes=60, width=48, spread=1.8)
    shards, test = by_class(features, labels), blobs(1200, 60, 48, spread=1.8, seed=5)
    state = trained(shards, classes=60)
    flagged = [audit(*shard, server.judge(state), True).flagged for shard in shards]
    assert np.concatenate(flagged).mean() < 0.06
    assert accuracy(state, *test) > accuracy(trained(shards, 60, sift=False), *test) - 0.02


def test_nothing_is_flagged_where_the_features_say_nothing():
    features, labels = blobs(300, spread=1000.0)
    assert not pooled.audit_alone(features, labels, 4).flagged.any()


def test_sift_keeps_a_class_that_lies_between_two_others():
    labels = np.arange(1000) % 5
    features = (6 * labels + np.random.default_rng(0).normal(size=1000))[:, None].astype(np.float32)
    assert accuracy(trained(by_class(features, labels), classes=5), features, labels) > 0.97


def test_a_clean_client_is_not_blamed_for_what_noisy_ones_taught_the_head():
    features, truth = blobs(2400, spread=1.5)
    labels = np.r_[next_class_noise(truth[:1200], 0.7), truth[1200:]]
    shards = [(features[:1200], labels[:1200]), (features[1200:], labels[1200:])]
    known = server.judge(trained(shards))
    noisy, clean = (audit(*shard, known, True).flagged for shard in shards)
    assert noisy[labels[:1200] != truth[:1200]].mean() > 0.85
    assert clean.mean() < 0.005


def test_one_sided_mistakes_are_scaled_only_while_few_were_counted():
    counts, rare = np.full(4, 1000.0), np.eye(4)
    rare[0, :2] = 0.95, 0.05
    assert one_sided_odds(rare, counts)[0, 1] > 5
    common = 0.5 * rare + 0.5 * np.roll(np.eye(4), 2, axis=1)
    assert one_sided_odds(common, counts) == pytest.approx(1)
