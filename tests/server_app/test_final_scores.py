"""The summary's scores and the calibration, in whole runs."""

import json

import numpy as np
import pytest
import torch
from sklearn import metrics as reference

import fedsift
from fed_protocol import messages as m
from fed_protocol.run_format import Calibration, ClientScores, Summary
from noisy_data.storage.scene import open_scene
from noisy_data.storage.shard import open_shard
from tests.deployment.threads import Threads
from tests.support import model_bytes, write_csv


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    skew = {"partition": "noniid-labeldir=0.5", "noise": "global-sym=0.4", "holdout": 0.25}
    return fedsift.build("digits", clients=3, out=tmp_path_factory.mktemp("held") / "scene", **skew)


@pytest.fixture
def site(scene, tmp_path):
    return Threads(tmp_path / "site", sorted(scene.glob("client-*")), tmp_path / "no-test")


def assert_scikit_learns(scores, run, folders, auroc_within=1e-5):
    model = fedsift.load_model(run)
    shares = np.vstack([model.probabilities(folder) for folder in folders])
    labels = np.concatenate([open_shard(folder).labels for folder in folders])
    predicted, present = shares.argmax(1), np.unique(labels)
    matrix = reference.confusion_matrix(labels, predicted, labels=range(len(model.classes)))
    recall = reference.recall_score(labels, predicted, labels=present, average="macro")
    auroc = np.mean([reference.roc_auc_score(labels == own, shares[:, own]) for own in present])
    assert scores.confusion == matrix.tolist()
    assert scores.accuracy == pytest.approx(reference.accuracy_score(labels, predicted))
    assert scores.balanced_accuracy == pytest.approx(recall)
    assert scores.auroc == pytest.approx(auroc, abs=auroc_within)


def test_a_run_has_the_scores_of_its_test_set_and_of_each_client(train, scene):
    run = train(scene=scene)

    summary = Summary.read(run)
    assert_scikit_learns(summary, run, [scene / "test"])
    assert [each.evaluated_on for each in summary.per_client.values()] == ["client-holdout"] * 3
    assert_scikit_learns(summary.per_client["client-1"], run, [scene / "client-1" / "holdout"])


def test_a_deployment_sums_counts_and_each_client_keeps_its_own_scores(site, scene, train):
    run, own = site.run(model="linear", grid="flower"), site.folder / "client-2" / "latest"

    summary, local = Summary.read(run), train(scene=scene, model="linear")
    assert_scikit_learns(summary, run, sorted(scene.glob("client-*/holdout")), auroc_within=0.005)
    assert summary.per_client == {}
    assert ClientScores.read(own) == Summary.read(local).per_client["client-2"]
    assert Calibration.read(own) == Calibration.read(run) == Calibration.read(local)


@pytest.mark.parametrize("how", ["small", "refusing", "lying"])
def test_the_counts_of_a_small_refusing_or_lying_client_are_left_out(how, site, scene):
    def lie(name, request, reply):
        if name == "client-0" and "hits" in reply.get("totals", ()):
            totals = m.from_record(reply["totals"])
            reply["totals"] = m.to_record(totals | {"hits": totals["support"] + 1})
        return reply

    sizes = [open_shard(part).manifest.size for part in sorted(scene.glob("client-*/holdout"))]
    if how == "lying":
        site.tamper = lie
    else:
        rules = {
            "small": {"min-chunk": sizes[0] + 1},
            "refusing": {"refuse-operations": "score-counts"},
        }
        site.nodes["client-0"] |= rules[how]

    assert Summary.read(site.run(rounds=1, grid="flower")).size == sum(sizes[1:])


def test_a_thousand_classes_fit_through_the_stream(tmp_path):
    values = np.random.default_rng(0).normal(size=(2000, 2))
    np.savez(tmp_path / "many.npz", x=values, y=np.arange(2000) % 1000)
    shard = fedsift.import_data(tmp_path / "many.npz", holdout=0.1, out=tmp_path / "only")

    run = Threads(tmp_path / "site", [shard], tmp_path / "none").run(rounds=1, batch_size=512)

    summary = Summary.read(run)
    assert (summary.size, len(summary.per_class), summary.confusion) == (200, 1000, None)
    assert 0.3 < summary.auroc < 0.7
    assert (run / "summary.json").stat().st_size < 300_000


def test_rare_positives_that_nothing_predicts_are_not_passed_off_as_95_percent(tmp_path, caplog):
    values = np.random.default_rng(0).normal(size=(1000, 3))
    rows = [
        dict(zip("abc", row, strict=True), label="no" if number % 20 else "yes")
        for number, row in enumerate(values)
    ]
    shard = fedsift.import_data(
        write_csv(tmp_path / "t.csv", rows), holdout=0.3, out=tmp_path / "s"
    )

    summary = fedsift.run(scene=shard, out=tmp_path / "run")
    assert summary.accuracy == pytest.approx(summary.majority_accuracy, abs=0.01)
    assert summary.balanced_accuracy == pytest.approx(0.5, abs=0.02)
    assert "majority class does about as well: always answering 'no'" in caplog.text

    found = fedsift.evaluate(tmp_path / "run", shard, alone=False)
    assert "majority-class" in [each.kind for each in found.warnings]
    assert found.calibration_error < 0.04


@pytest.mark.parametrize(
    "settings", [{"model": "linear"}, {"rounds": 8, "lr": 0.02}], ids=["leave-one-out", "held-out"]
)
def test_noisy_labels_calibrate_the_model_for_the_true_class(settings, train, scene):
    run = train(scene=scene, **settings)
    test = open_scene(scene).test

    calibrated = fedsift.load_model(run).probabilities(test.folder)
    (run / "calibration.json").unlink()
    plain = fedsift.load_model(run).probabilities(test.folder)

    def loss(shares):
        return reference.log_loss(test.labels, shares)

    assert (calibrated.argmax(1) == plain.argmax(1)).all()
    assert loss(calibrated) < loss(plain)
    right = (calibrated.argmax(1) == test.labels).mean()
    assert calibrated.max(1).mean() == pytest.approx(right, abs=0.06)


def test_the_test_set_has_no_part_in_the_calibration(site, scene, tmp_path):
    tested = Threads(tmp_path / "tested", sorted(scene.glob("client-*")), scene / "test")

    first, second = (each.run(grid="flower") for each in (site, tested))

    assert model_bytes(first) == model_bytes(second)
    assert Calibration.read(first) == Calibration.read(second) != Calibration()


def test_a_network_without_unseen_samples_is_left_as_it_is(train):
    assert json.loads((train() / "calibration.json").read_text())["fitted_on"] is None


def test_the_traced_module_gives_the_calibrated_logits(train, scene):
    run, inputs = train(scene=scene), torch.randn(3, 1, 8, 8)
    module = fedsift.load_model(run).module

    traced = torch.export.export(module, (inputs,)).module()

    temperature = Calibration.read(run).temperature
    assert temperature != pytest.approx(1, abs=0.05)
    torch.testing.assert_close(traced(inputs), module.forward(inputs) / temperature)


def test_each_client_is_scored_on_its_own_test_shard(tmp_path):
    recipe = {"clients": 3, "partition": "noniid-#label=4", "samples": 300, "client_tests": True}
    scene = fedsift.build("digits", out=tmp_path / "scene", **recipe)

    summary = fedsift.run(scene=scene, out=tmp_path / "run", model="linear", rounds=1)

    for number, own in enumerate(summary.per_client.values()):
        (test,) = fedsift.inspect(scene / f"test-{number}").clients
        assert own.evaluated_on == "test"
        assert sum(each.support for each in own.per_class.values()) == test.size
    assert len(summary.per_client) == 3
