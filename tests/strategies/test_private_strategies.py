"""Whole runs of what `lbfgs` and `chunked` become under --epsilon. Their noise has no seed."""

import json
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import load_file

import fedsift
from fed_protocol.run_format import RunConfig
from fedsift.onnx_export.card import model_card
from noisy_data.storage.scene import open_scene
from strategies.private.ridge import HeadSums
from strategies.private.sgd import ClippedGradient
from tests.privacy.rigs import weights
from tests.support import interrupted_in_round, metrics, patients, read_csv, write_csv

SHARED = {"secure_aggregation": True, "workers": 1}


def summary(run):
    return json.loads((run / "summary.json").read_text())


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    rows = [{k: v for k, v in row.items() if k != "id"} for row in patients(3000)]
    scene = fedsift.build(
        write_csv(folder / "rows.csv", rows),
        label_column="outcome",
        partition="column=site",
        noise="global-sym=0.1",
        out=folder / "scene",
    )
    fedsift.run(scene=scene, out=folder / "run", epsilon=4, grid="local", **SHARED)
    return open_scene(scene), folder / "run"


def test_a_table_learns_in_one_round_and_spends_its_budget(table_run):
    _, run = table_run
    assert len(metrics(run)) == 1
    assert summary(run)["accuracy"] > 0.85
    assert 3.98 < summary(run)["privacy"]["epsilon"] <= 4


def test_a_client_audits_a_private_run_which_keeps_none_of_its_labels(table_run, tmp_path):
    scene, run = table_run
    rows = read_csv(fedsift.audit(run, scene.clients[0].folder, out=tmp_path / "audit.csv"))
    assert 0.04 < np.mean([row["flagged"] == "true" for row in rows]) < 0.25
    assert not [n for n in load_file(run / "audit.safetensors") if n.startswith(("labels", "fit"))]


def test_the_model_card_states_the_budget_and_no_true_size(table_run):
    _, run = table_run
    job = fedsift.load_model(run)._job
    config, front_end = RunConfig.read(run), mock.Mock(described={}, listed={}, limits=[], usage="")
    a_clients_copy = config.model_copy(update={"sizes": {}})
    with mock.patch.object(RunConfig, "read", return_value=a_clients_copy):
        without_sizes = model_card(run, job, front_end, run / "model.onnx")
    card = model_card(run, job, front_end, run / "model.onnx")
    assert "at epsilon 4 and delta 1e-05" in card
    assert f"{sum(config.sizes.values()):,} samples at 3 clients" in card
    assert "samples at" not in without_sizes


def test_a_threshold_is_refused_with_the_true_reason(table_run):
    _, run = table_run
    with pytest.raises(fedsift.InputError, match="budget went on training"):
        fedsift.predict(
            run, run.with_name("rows.csv"), out=run / "p.csv", sensitivity=0.9, positive="ill"
        )


def test_one_seed_gives_two_heads_and_later_rounds_cost_nothing(train):
    first, second = (train(model="linear", epsilon=3, workers=1) for _ in range(2))
    assert not np.allclose(weights(first), weights(second))
    assert len(metrics(first)) == 2
    assert metrics(first)[0]["accuracy"] == metrics(first)[1]["accuracy"]


def test_dp_sgd_learns_and_spends_its_budget(train):
    run = train(epsilon=30, model="linear", method="ce", strategy="chunked", lr=0.1, **SHARED)
    assert summary(run)["accuracy"] > 0.4
    assert 29.8 < summary(run)["privacy"]["epsilon"] <= 30


def test_a_resumed_run_takes_only_the_steps_that_are_left(train, tmp_path):
    run = tmp_path / "broken"
    with interrupted_in_round(2):
        train(out=run, strategy="chunked", epsilon=2, rounds=3, batch_size=150, workers=1)
    fedsift.resume(run)
    assert len(metrics(run)) == 2
    assert 1.98 < summary(run)["privacy"]["epsilon"] <= 2


def test_a_refusal_of_the_exact_sums_covers_the_noised_ones():
    assert all(HeadSums().is_among((name,)) for name in ("gram", "class-sums", "head-sums"))
    assert ClippedGradient().is_among(("gradient",))
    assert not HeadSums().is_among(("gradient",))
