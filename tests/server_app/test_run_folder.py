import errno
import json
import os
import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import fedsift
from fed_protocol.settings import Settings
from fedsift_base.events import RoundFinished, subscribed
from noisy_data.storage.scene import open_scene
from noisy_learning.models.mlp import MLP
from server_app.runner.coordinator import run_on_local_grid
from server_app.runner.launch import new_launch
from server_app.storage.run_folder import RunFolder
from tests.support import metrics, model_bytes


def test_a_run_records_what_it_did(train, small_scene):
    run = train(rounds=12, method="gce")

    config, summary = (json.loads((run / f"{n}.json").read_text()) for n in ("config", "summary"))
    lines = metrics(run)
    accuracies = [line["accuracy"] for line in lines]
    assert config["scene_checksum"] == fedsift.inspect(small_scene).checksum
    assert config["versions"]["torch"] in torch.__version__
    assert config["settings"]["model"] == "mlp"
    assert "q=0.7" in config["settings"]["method-options"]
    assert summary["accuracy"] == accuracies[-1]
    assert summary["accuracy_best"] == max(accuracies)
    assert summary["accuracy_last10"] == pytest.approx(sum(accuracies[2:]) / 10)
    assert (summary["samples"], summary["evaluated_on"]) == (12 * 300, "test")
    assert lines[0]["bytes"] == pytest.approx(4 * 2 * 55_210 * 4, rel=0.01)


def test_the_saved_model_is_the_one_that_was_scored(train, small_scene):
    run = train(strategy="chunked", weight_averaging=0.9, lr=0.05)

    model, test = MLP((1, 8, 8), 10), open_scene(small_scene).test
    model.load_state_dict(load_file(run / "model.safetensors"))
    task = test.manifest.task
    logits = model((torch.tensor(test.inputs) / 255 - task.mean[0]) / task.std[0])
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(test.labels))
    assert metrics(run)[-1]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert model_bytes(run) != model_bytes(train(strategy="chunked", lr=0.05))


def test_only_force_replaces_a_run_and_only_once_the_new_one_can_start(train):
    run = train()
    before = model_bytes(run)

    with pytest.raises(fedsift.InputError, match="--force"):
        train(out=run, seed=2)
    with pytest.raises(fedsift.InputError, match="Unknown method"):
        train(out=run, force=True, method="nothing")
    assert model_bytes(run) == before
    assert model_bytes(train(out=run, force=True, seed=2)) != before


def test_not_even_force_replaces_a_folder_of_other_things(train, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "config.json").write_text("{}")

    with pytest.raises(fedsift.InputError, match="not a run"):
        train(out=tmp_path / "thesis", force=True)
    assert (tmp_path / "thesis" / "config.json").exists()


def test_a_run_that_is_going_is_neither_resumed_nor_replaced(train):
    run = train()

    with RunFolder(run, None).locked():
        with pytest.raises(fedsift.InputError, match="in use"):
            fedsift.resume(run, rounds=3)
        with pytest.raises(fedsift.InputError, match="in use"):
            train(out=run, force=True)


def test_a_full_disk_is_refused_before_training(train, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))

    with pytest.raises(fedsift.InputError, match="disk is too full"):
        train()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("writes", range(3, 9))
def test_a_disk_that_fills_up_loses_no_finished_round(writes, train, tmp_path, monkeypatch):
    allowed = iter(range(writes - 1))

    def fsync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(fedsift.RunError, match="disk is full"):
            train(out=tmp_path / "run")
    assert len(metrics(tmp_path / "run")) == min((writes - 3) // 2, 2)
    fedsift.resume(tmp_path / "run")

    assert model_bytes(tmp_path / "run") == model_bytes(train())


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("is_finished", [False, True])
def test_of_two_runs_that_start_together_the_second_is_refused(
    force, is_finished, train, small_scene, tmp_path
):
    values = {"scene": small_scene, "out": tmp_path / "both", "rounds": 2, "force": force}
    first, second = (new_launch(Settings.parse(values | {"seed": s}), "local") for s in (1, 2))
    refused = []

    def start_second(event=None):
        if not refused and isinstance(event, RoundFinished | None):
            with pytest.raises(fedsift.InputError, match="Another command has just written"):
                run_on_local_grid(second)
            refused.append(True)

    with subscribed((lambda event: None) if is_finished else start_second):
        run_on_local_grid(first)
    assert len(refused) == (not is_finished)
    start_second()

    assert model_bytes(tmp_path / "both") == model_bytes(train(batch_size=128))
