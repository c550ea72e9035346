"""The audit of a network that was trained on the labels it judges."""

import logging
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score
from torch import nn

import fedsift
from fedsift.inference.findings import examine
from fedsift.inference.network_audit import CAUTIONS, NOTES, recorded
from noisy_data.storage.shard import open_shard
from noisy_learning.label_quality.cross_check import Basis
from noisy_learning.methods.coteaching import Pair
from noisy_learning.models.mlp import MLP
from tests.support import read_csv


def overfitted(folder, wrong):
    """A run that repeats every label of 200 digits, of which the first `wrong` are wrong."""
    pixels, truth = (each[:250] for each in load_digits(return_X_y=True))
    labels = truth.copy()
    labels[:wrong] = (truth[:wrong] + np.random.default_rng(0).integers(1, 10, wrong)) % 10
    images = (pixels * 15).astype(np.uint8).reshape(-1, 8, 8)
    arrays = {"x_train": images[:200], "y_train": labels[:200]}
    np.savez(folder / "digits.npz", **arrays, x_test=images[200:], y_test=truth[200:])
    scene = fedsift.build(str(folder / "digits.npz"), clients=1, out=folder / "scene")
    settings = {"rounds": 1, "local_epochs": 200, "optimizer": "adam", "lr": 0.003, "workers": 1}
    fedsift.run(scene=scene, out=folder / "run", **settings)
    answers = fedsift.load_model(folder / "run").probabilities(images[:200]).argmax(1)
    assert (answers == labels[:200]).all()
    return folder / "run", scene / "client-0"


@pytest.mark.parametrize("wrong", [91, 0])
def test_memorised_labels_are_found_and_clean_ones_draw_no_alarm(wrong, tmp_path, caplog):
    run, shard = overfitted(tmp_path, wrong)
    caplog.clear()

    with caplog.at_level(logging.INFO, "fedsift"):
        rows = read_csv(fedsift.audit(run, shard, out=tmp_path / "audit.csv"))

    flagged = [row["flagged"] == "true" for row in rows]
    warnings = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
    said = CAUTIONS[Basis.INPUTS] if wrong else NOTES[Basis.FEATURES]
    assert warnings == ([said] if wrong else [])
    assert said in caplog.messages
    assert said[:40] in (tmp_path / "audit.html").read_text()
    if wrong:
        assert f1_score([int(row["sample"]) < wrong for row in rows], flagged) > 0.9
    else:
        assert sum(flagged) <= 1


def test_only_a_shards_own_holdout_counts_as_unseen(train, small_scene, tmp_path):
    model, inner = fedsift.load_model(train()), tmp_path / "outer" / "holdout"
    shutil.copytree(small_scene / "client-0", inner)
    assert examine(model, open_shard(inner)).basis is not Basis.UNSEEN

    shutil.copytree(small_scene / "client-1", inner.parent, dirs_exist_ok=True)

    assert examine(model, open_shard(inner)).basis is Basis.UNSEEN


def record(network, inputs):
    with torch.no_grad():
        model = SimpleNamespace(module=network)
        return recorded(model, lambda scorer: scorer.module(inputs).numpy())


def test_the_features_are_what_the_last_layer_reads():
    pair, inputs = Pair(MLP((1, 2, 2), 3), MLP((1, 2, 2), 3)), torch.rand(5, 1, 2, 2)

    logits, features, read = record(pair, inputs)

    with torch.no_grad():
        assert logits == pytest.approx(
            (pair.first(inputs) + pair.second[-1](torch.from_numpy(features))).numpy()
        )
    assert (read == inputs.flatten(1).numpy()).all()


def test_wide_inputs_keep_their_distances_in_a_network_without_a_linear_layer():
    inputs = torch.rand(6, 3, 50, 50, generator=torch.Generator().manual_seed(0))

    _, features, read = record(nn.Sequential(nn.Conv2d(3, 4, 50), nn.Flatten()), inputs)

    assert features is None
    assert read.shape == (6, 512)
    assert pdist(read) == pytest.approx(pdist(inputs.flatten(1)), rel=0.12)
