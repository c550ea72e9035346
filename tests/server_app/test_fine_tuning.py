"""Runs that start from a probe, on one machine and deployed."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from flwr.app import Context, RecordDict

import fedsift
from client_app.session import Session
from fed_protocol.job import Job
from fed_protocol.settings import Settings
from fed_protocol.transport.flower_private import ensure_identity
from fedsift.deployment.mirror import Mirror
from fedsift.inference import model as inference
from fedsift.reviewing.ranking import gather_evidence
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.truth import read_true_labels
from noisy_learning.backbones.finding import resolve
from noisy_learning.fine_tuning.cutting import cut_backbone
from noisy_learning.fine_tuning.targets import JudgedBatch, ProbeTargets
from server_app.runner.launch import new_launch
from tests.deployment.threads import Threads
from tests.onnx_export.runtime import exported
from tests.pages import commands, enter
from tests.strict_device import DEVICE, strict_device
from tests.support import interrupted_in_round, metrics, model_bytes, read_csv
from tests.tiny_backbones import WIDTH, write_timm_model, write_transformers_image_model

TUNABLE = {"pooling": "token", "patch_size": 16, "depth": 3}
SMALL = {"fine_tune_blocks": 2, "batch_size": 32, "lr": 1e-4, "precision": "fp32"}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    skewed = {"clients": 3, "partition": "noniid-labeldir=0.3", "noise": "global-sym=0.3"}
    out = tmp_path_factory.mktemp("tuning") / "scene"
    return fedsift.build("digits", out=out, samples=600, holdout=0.1, **skewed)


@pytest.fixture(scope="module")
def backbone(scene):
    return write_timm_model(scene.with_name("vit"), init_values=2.0, **TUNABLE)


@pytest.fixture(scope="module")
def probe(scene, backbone):
    fedsift.run(scene=scene, backbone=backbone, out=scene.with_name("probe"), precision="fp32")
    return scene.with_name("probe")


@pytest.fixture(scope="module")
def usual(scene, probe):
    return {"scene": scene, "fine_tune": probe, "workers": 1, **SMALL}


@pytest.fixture(scope="module")
def tuned(scene, usual):
    fedsift.run(out=scene.with_name("tuned"), **usual)
    return scene.with_name("tuned")


def weights(run):
    return safetensors.torch.load_file(run / "model.safetensors")


def logits(run, scene):
    return inference.logits_of_shard(fedsift.load_model(run), open_scene(scene).test)


@pytest.mark.parametrize("blocks", [1, 3])
def test_it_starts_as_the_probe(blocks, usual, probe, scene, train):
    run = train(**usual | {"rounds": 1, "lr": 1e-30, "fine_tune_blocks": blocks})

    np.testing.assert_allclose(logits(run, scene), logits(probe, scene), atol=0.15)  # of about ±10


def test_the_pages_commands_work(scene, backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_ins = {"shards": str(scene), "auto": str(backbone)}

    for words in commands("fine-tuning.md"):
        enter([stand_ins.get(word, word) for word in words])

    assert "blocks.2.mlp.fc1.weight" in weights(tmp_path / "runs" / "tuned")


def test_the_last_blocks_learn_and_no_other_weight_is_in_a_message(tuned, backbone):
    before, after, lines = weights(backbone), weights(tuned), metrics(tuned)
    sent = 4 * sum(tensor.numel() for tensor in after.values())

    parts = {".".join(name.split(".")[:2]) for name in after if name.startswith("blocks")}
    assert parts == {"blocks.0", "blocks.1"}
    change = (after["blocks.0.mlp.fc1.weight"] - before["blocks.1.mlp.fc1.weight"]).abs().max()
    assert 0 < change < 0.01
    assert sent < lines[0]["bytes"] / (2 * 3) < 1.1 * sent
    assert lines[1]["train_loss"] < lines[0]["train_loss"]


def test_a_clients_targets_are_truer_than_its_labels(usual, scene, tmp_path):
    job = new_launch(Settings.parse(usual | {"out": tmp_path / "run"}), "local").plan.job
    session, right = Session(job), np.zeros(2)
    for number, truth in enumerate(read_true_labels(open_scene(scene))):
        context = Context(ensure_identity(), number, {"partition-id": number}, RecordDict(), {})
        batch = session.node(context).samples.batch(torch.arange(len(truth)))
        right += [(each.numpy() == truth).sum() for each in (batch.labels, batch.targets.argmax(1))]
        assert batch.log_shares.argmax() == np.bincount(truth).argmax()

    assert right[1] > 1.05 * right[0]


def test_a_clients_class_shares_teach_the_model_nothing():
    shares, logits = torch.tensor([0.9, 0.1]), torch.zeros(1, 2, requires_grad=True)
    batch = JudgedBatch(logits, torch.tensor([1]), torch.tensor([0]), shares[None], shares.log())

    ProbeTargets(None, None).loss(torch.nn.Identity(), batch, {}, None).backward()

    assert logits.grad.abs().max() < 1e-6


def test_a_resume_gives_the_same_weights_and_needs_the_same_probe(usual, tuned, tmp_path):
    copy, run = shutil.copytree(usual["fine_tune"], tmp_path / "probe"), tmp_path / "run"
    with interrupted_in_round(2):
        fedsift.run(**usual | {"fine_tune": copy, "out": run})
    copy.rename(tmp_path / "away")
    with pytest.raises(fedsift.InputError, match="no longer holds the probe"):
        fedsift.resume(run)
    shutil.copytree(tuned, copy)
    with pytest.raises(fedsift.InputError, match="no longer holds the probe"):
        fedsift.resume(run)
    shutil.rmtree(copy)
    (tmp_path / "away").rename(copy)

    fedsift.resume(run)

    assert model_bytes(run) == model_bytes(tuned)


@pytest.mark.parametrize("given", [{"secure_aggregation": True}, {"compress": "fp16"}], ids=str)
def test_masked_or_compressed_replies_give_nearly_the_same_model(
    given, usual, tuned, probe, scene, train
):
    plain, found = logits(tuned, scene), logits(train(**usual | given), scene)

    assert np.linalg.norm(found - plain) < 0.3 * np.linalg.norm(logits(probe, scene) - plain)


@pytest.mark.parametrize(
    "given", [{"strategy": "chunked"}, {"method": "coteaching"}, {"compress": "low-rank"}], ids=str
)
def test_other_strategies_and_methods_start_from_the_probe_too(given, usual, probe, train):
    run = train(**usual | given | {"lr": 1e-6, "rounds": 1})

    assert metrics(run)[-1]["accuracy"] > metrics(probe)[-1]["accuracy"] - 0.03


def test_the_result_predicts_evaluates_audits_and_exports(tuned, scene, tmp_path):
    model, opened = fedsift.load_model(tuned), open_scene(scene)
    with mock.patch.object(inference, "HELD_STATES", 50 * 5 * WIDTH):
        shares = model.probabilities(np.asarray(opened.test.inputs))
    found = fedsift.evaluate(tuned, scene / "client-0", out=tmp_path / "page.html")
    rows = read_csv(fedsift.audit(tuned, scene / "client-0", out=tmp_path / "audit.csv"))

    accuracy = (shares.argmax(1) == opened.test.labels).mean()
    assert accuracy == pytest.approx(metrics(tuned)[-1]["accuracy"], abs=0.005)
    assert "fine-tuned from a probe that all clients trained" in found.model_dump_json()
    wrong = opened.clients[0].labels != read_true_labels(opened)[0]
    assert wrong[[int(row["index"]) for row in rows[:20]]].mean() > 0.6
    assert gather_evidence(model, opened.clients[0]).features.shape[1] == WIDTH
    session, _ = exported(tuned, tmp_path)
    (in_onnx,) = session.run(None, {"images": np.asarray(opened.test.inputs)})
    np.testing.assert_allclose(in_onnx, shares, atol=0.01)
    assert str(scene.parent) not in (tmp_path / "model.card.md").read_text()


def test_it_mixes_no_host_and_device_tensors(usual, train):
    with strict_device():
        run = train(**usual | {"device": DEVICE, "rounds": 1, "precision": "auto"})

    assert np.isfinite(metrics(run)[0]["train_loss"])


def test_a_deployed_client_uses_its_own_copy_of_the_probe(scene, backbone, tuned, tmp_path):
    site = Threads(tmp_path / "site", sorted(scene.glob("client-*")), scene / "test")
    for config in site.nodes.values():
        config["backbones"] = str(backbone)
    first = site.run(out="probe", backbone=backbone, rounds=3, batch_size=128, precision="fp32")
    mirror = Mirror(mock.Mock(runs=site.folder), tmp_path / "out")
    settings = {"fine_tune": mirror.hand_over_probe(first), **SMALL}
    with interrupted_in_round(2):
        site.run(**settings)
    site.run(out="masked", rounds=1, secure_aggregation=True, **settings)
    mirror.clear_up(keep_work=True)

    assert not (site.folder / settings["fine_tune"]).exists()
    assert model_bytes(site.run(resume="run")) == model_bytes(tuned)

    run_id = json.loads((first / "config.json").read_text())["run_id"]
    shutil.rmtree(site.folder / "client-1" / run_id)
    fewer = site.run(out="fewer", rounds=1, fine_tune=first, precision="fp32")
    absent = metrics(fewer)[0]["absent"]
    assert list(absent) == ["client-1"]
    assert "no finished copy of the probe" in absent["client-1"]


def test_a_probes_id_names_no_other_folder(usual, tmp_path):
    job = new_launch(Settings.parse(usual | {"out": tmp_path / "run"}), "local").plan.job

    with pytest.raises(ValueError, match="probe"):
        Job.model_validate(job.model_dump() | {"probe": "../other"})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epsilon": 3}, "cannot go with --epsilon"),
        ({"model": "cnn"}, "the probe decides --model"),
        ({"backbone": "auto"}, "the probe decides --backbone"),
        ({"strategy": "lbfgs"}, "trains only a head"),
        ({"augment": "crop-flip"}, "is for images"),
        ({"fine_tune_blocks": 4}, "has only 3"),
        ({"fine_tune": "", "fine_tune_blocks": 1}, "needs --fine-tune"),
        ({"fine_tune": "nowhere"}, "nowhere"),
    ],
    ids=str,
)
def test_settings_that_do_not_fit_are_refused(given, message, usual, train):
    with pytest.raises(fedsift.InputError, match=message):
        train(**usual | given)


def test_runs_that_are_no_fit_probe_are_refused(usual, probe, tuned, backbone, train, tmp_path):
    private = tmp_path / "private"
    fedsift.run(scene=usual["scene"], backbone=backbone, epsilon=8, out=private)
    unfinished = shutil.copytree(probe, tmp_path / "unfinished")
    (unfinished / "model.safetensors").unlink()
    renamed = shutil.copytree(probe, tmp_path / "renamed")
    config = json.loads((renamed / "config.json").read_text())
    config["task"]["classes"][0] = "nought"
    (renamed / "config.json").write_text(json.dumps(config))
    cases = {
        tuned: "takes an lbfgs run",
        private: "undo its guarantee",
        unfinished: "missing or damaged",
        renamed: "has the classes",
    }

    for folder, message in cases.items():
        with pytest.raises(fedsift.InputError, match=message):
            train(**usual | {"fine_tune": folder})
    with pytest.raises(fedsift.InputError, match="would be lost"):
        train(**usual | {"out": probe, "force": True})


@pytest.mark.parametrize(
    "other", [{"pooling": "avg"}, {"qk_norm": True}, {"act_layer": "sigmoid"}, None], ids=str
)
def test_a_backbone_that_cannot_be_cut_is_refused(other, tmp_path):
    if other:
        write_timm_model(tmp_path, **TUNABLE | other)
    else:
        write_transformers_image_model(tmp_path, "resnet")

    with pytest.raises(fedsift.InputError, match="cannot cut"):
        cut_backbone(resolve(str(tmp_path), "image"), 1)


def test_a_backbone_with_registers_and_no_layer_scale_is_cut(tmp_path):
    whole = resolve(str(write_timm_model(tmp_path, reg_tokens=2, **TUNABLE)), "image")

    cut = cut_backbone(whole, 2).spec.cut

    assert (cut.tokens, cut.has_layer_scale) == (1 + 2 + 4, False)
