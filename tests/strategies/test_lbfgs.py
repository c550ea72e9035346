"""`lbfgs` in whole runs. Its arithmetic is tested in tests/noisy_learning/linear."""

import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import fedsift
from fedsift.inference.model import features_of_shard
from fedsift_base.events import subscribed
from noisy_data.storage.scene import open_scene
from noisy_data.storage.shard import open_shard
from noisy_data.synthesis.truth import read_true_labels
from strategies.lbfgs.operations import SmallShard
from tests.deployment.threads import Threads
from tests.support import (
    interrupted_in_round,
    metrics,
    model_bytes,
    patients,
    read_csv,
    write_csv,
)


@pytest.fixture
def fit(small_scene, tmp_path):
    def run(out="run", **settings):
        fedsift.run(**{"scene": small_scene, "out": tmp_path / out, "model": "linear"} | settings)
        return tmp_path / out

    return run


@pytest.fixture
def site(small_scene, tmp_path):
    site = Threads(tmp_path / "site", sorted(small_scene.glob("client-*")), small_scene / "test")
    for config in site.nodes.values():
        del config["allow-gradients"], config["min-chunk"]
    return site


def deploy(site, **settings):
    return site.run(**{"model": "linear", "rounds": 3, "batch_size": 128} | settings)


def audited(run, shard, tmp_path):
    rows = read_csv(fedsift.audit(run, shard, out=tmp_path / "audit.csv", force=True))
    return sorted(rows, key=lambda row: int(row["index"]))


def scores(rows):
    return np.array([float(row["score"]) for row in rows])


@pytest.mark.parametrize("partition", ["iid", "noniid-#label=2"])
def test_ce_gives_scikit_learns_head_at_the_reported_penalty(partition, fit, tmp_path):
    scene = fedsift.build("digits", samples=400, partition=partition, out=tmp_path / "scene")

    run = fit(scene=scene, method="ce")

    model, shards = fedsift.load_model(run), open_scene(scene).clients
    features = np.vstack([features_of_shard(model, shard) for shard in shards]).astype(float)
    penalty = metrics(run)[0]["reports"]["server"]["penalty"]
    pooled = LogisticRegression(C=1 / penalty, tol=1e-10, max_iter=5000)
    pooled.fit(features, np.concatenate([shard.labels for shard in shards]))
    np.testing.assert_allclose(model.module.weight.detach(), pooled.coef_, atol=2e-3)
    logits = model.module(torch.from_numpy(features).float()[..., None, None]).detach()
    np.testing.assert_allclose(logits.softmax(1), pooled.predict_proba(features), atol=2e-3)


def test_workers_a_resume_and_a_deployment_give_the_same_weights(fit, site, tmp_path):
    plain = fit()
    with interrupted_in_round(2):
        fit("stopped")
    fedsift.resume(tmp_path / "stopped")
    fedsift.resume(fit("extended", rounds=1), rounds=3)

    runs = tmp_path / "stopped", tmp_path / "extended", fit("two", workers=2), deploy(site)

    assert {model_bytes(run) for run in runs} == {model_bytes(plain)}
    assert metrics(plain)[-1]["accuracy"] > 0.8
    rates = json.loads((plain / "summary.json").read_text())["noise_rates"]
    assert np.mean(list(rates.values())) == pytest.approx(0.2, abs=0.07)


@pytest.mark.parametrize("lost", [{1}, {2}, {3, 9}, {10}])
def test_a_client_that_drops_out_of_an_exchange_comes_back(lost, fit, site):
    answered = []

    def lose(name, request, reply):
        if name == "client-1" and "sums" in reply:
            answered.append(request)
            if len(answered) in lost:
                del reply["sums"]
        return reply

    site.tamper = lose
    lines = metrics(deploy(site, grid="flower", rounds=5))

    assert sum("client-1" in line["absent"] for line in lines) == len(lost)
    assert lines[-1]["absent"] == {}
    assert lines[-1]["accuracy"] > metrics(fit())[-1]["accuracy"] - 0.05


def test_a_small_shard_is_warned_of_and_may_withhold_its_gram_matrix(site, small_scene):
    sizes = {each.name: each.size for each in fedsift.inspect(small_scene).clients}
    small, events, sent = min(sizes, key=sizes.get), [], []
    site.tamper = lambda name, _, reply: sent.append((name, *reply.get("sums", ()))) or reply

    with subscribed(events.append):
        deploy(site, grid="flower", rounds=1)
    warned = {event.client for event in events if isinstance(event, SmallShard)}
    assert warned == {"This client", *(name for name in sizes if sizes[name] <= 64)}
    assert (small, "gram") in sent

    sent.clear()
    site.nodes[small]["refuse-operations"] = "gram"
    line = metrics(deploy(site, grid="flower", out="withheld"))[-1]

    assert (small, "gram") not in sent
    assert (len(line["clients"]), line["accuracy"] > 0.75) == (4, True)


def test_no_label_vouches_for_itself(tmp_path):
    """With more features than samples a head can fit any labels, and would then flag none."""
    scene = fedsift.build(
        "digits", samples=60, clients=1, noise="global-sym=0.25", out=tmp_path / "scene"
    )
    settings = {"model": "linear", "method": "ce", "strategy_options": "penalty=1e-4"}
    fedsift.run(scene=scene, out=tmp_path / "run", **settings)
    shard = open_shard(scene / "client-0")
    fitted = fedsift.load_model(tmp_path / "run").probabilities(shard.inputs).argmax(1)
    assert (fitted == shard.labels).all()

    found = scores(audited(tmp_path / "run", shard.folder, tmp_path))

    wrong = shard.labels != read_true_labels(open_scene(scene))[0]
    assert found[wrong].mean() > 2 * found[~wrong].mean()


def test_every_copy_of_a_deployed_run_gives_the_same_audit(fit, site, small_scene, tmp_path):
    runs = fit(), deploy(site, grid="flower"), site.folder / "client-2" / "latest"

    first, *others = (audited(run, small_scene / "client-2", tmp_path) for run in runs)

    assert others == [first, first]
    assert "true" in {row["flagged"] for row in first}


@pytest.fixture
def shards(tmp_path):
    for seed, name in enumerate(("north", "south")):
        rows = patients(150, seed)
        for row in rows[:10] if name == "north" else ():
            row["outcome"] = {"ill": "well", "well": "ill"}[row["outcome"]]
        table = write_csv(tmp_path / f"{name}.csv", rows)
        fedsift.import_data(table, label_column="outcome", out=tmp_path / "shards" / name)
    return tmp_path / "shards"


def test_import_run_audit_correct_and_run_again(shards, tmp_path, caplog):
    first = fedsift.run(scene=shards, out=tmp_path / "first")
    assert (first.evaluated_on, "own training labels" in caplog.text) == ("training-data", True)
    rows = audited(tmp_path / "first", shards / "north", tmp_path)
    flagged = {int(row["index"]) for row in rows if row["flagged"] == "true"}
    assert len(flagged & set(range(10))) >= 8

    review = write_csv(tmp_path / "review.csv", [row | {"label": row["suggested"]} for row in rows])
    old = shutil.move(shards / "north", tmp_path / "old")
    fedsift.import_data(old, corrections=review, out=shards / "north")
    second = fedsift.run(scene=shards, out=tmp_path / "second")

    assert second.accuracy > first.accuracy
    assert scores(audited(tmp_path / "first", shards / "north", tmp_path))[:10].mean() < 0.1


def test_one_shard_trains_and_is_scored_on_its_held_out_part(tmp_path):
    table = write_csv(tmp_path / "all.csv", patients(200))
    shard = fedsift.import_data(table, label_column="outcome", holdout=0.25, out=tmp_path / "one")

    summary = fedsift.run(scene=shard, out=tmp_path / "run")

    held = open_shard(shard / "holdout")
    model = fedsift.load_model(tmp_path / "run")
    logits = model.module(torch.from_numpy(features_of_shard(model, held)))
    assert summary.evaluated_on == "client-holdout"
    assert summary.accuracy == pytest.approx((logits.argmax(1).numpy() == held.labels).mean())


@pytest.mark.parametrize("is_bent", [False, True])
def test_the_coefficients_are_the_model_in_the_columns_units(is_bent, tmp_path):
    rng = np.random.default_rng(0)
    doses, kinds = rng.normal(500, 40, 600), rng.choice(["=a", "b"], 600)
    odds = (abs(doses - 500) - 30 if is_bent else doses - 500) / 10 + (kinds == "b")
    labels = np.where(rng.logistic(size=600) < odds, "yes", "no")
    rows = [
        {"dose": d, "kind": k, "label": y} for d, k, y in zip(doses, kinds, labels, strict=True)
    ]
    table = write_csv(tmp_path / "doses.csv", rows)
    fedsift.run(scene=fedsift.import_data(table, out=tmp_path / "shard"), out=tmp_path / "run")

    terms, total = read_csv(tmp_path / "run" / "coefficients.csv"), 0
    for term in terms:
        over = doses - float(term["value"] or 0)
        values = {"for each unit from": over, "more for each unit over": over.clip(0)}
        values |= {"intercept": 1, "is =a": kinds == "=a", "is b": kinds == "b"}
        total += float(term["log odds(yes)"]) * values[term["term"]]

    shares = fedsift.load_model(tmp_path / "run").probabilities(table)
    np.testing.assert_allclose(1 / (1 + np.exp(-total)), shares[:, 1], atol=1e-3)
    assert any(term["term"].startswith("more") for term in terms) == is_bent


@pytest.mark.parametrize(
    ("given", "chosen"),
    [
        ({"seed": 3, "workers": 1}, "linear lbfgs sift"),
        ({"rounds": 2}, "mlp weighted-fedavg ce"),
        ({"method": "sift", "rounds": 1}, "mlp weighted-fedavg sift"),
        ({"strategy": "lbfgs"}, "linear lbfgs sift"),
        ({"model": "linear", "method": "ce"}, "linear lbfgs ce"),
        ({"model": "linear", "method": "gce", "rounds": 1}, "linear weighted-fedavg gce"),
        ({"model": "linear", "strategy": "cycle", "rounds": 1}, "linear cycle sift"),
    ],
    ids=str,
)
def test_a_tables_defaults_hold_until_a_training_setting_is_named(given, chosen, shards, tmp_path):
    fedsift.run(scene=shards, out=tmp_path / "run", **given)

    settings = json.loads((tmp_path / "run" / "config.json").read_text())["settings"]
    assert [settings[key] for key in ("model", "strategy", "method")] == chosen.split()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "lbfgs", "model": "mlp"}, "pass --strategy weighted-fedavg"),
        ({"strategy": "lbfgs", "method": "gce"}, "sift or ce"),
        ({"fraction": 0.5}, "needs every client's sums"),
        ({"strategy_options": "penalti=1"}, "Did you mean 'penalty'"),
        ({"backbone_size": 32}, "needs a --backbone"),
    ],
)
def test_what_it_cannot_do_is_refused(settings, message, fit, tmp_path):
    with pytest.raises(fedsift.InputError, match=message):
        fit(**settings)

    assert list(tmp_path.iterdir()) == []


def test_settings_that_it_ignores_are_named(fit, caplog):
    fit(rounds=1)
    assert "no use" not in caplog.text

    fit("other", rounds=1, lr=0.3, batch_size=8)
    assert "no use for --lr, --batch-size." in caplog.text
