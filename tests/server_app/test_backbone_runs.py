"""Runs on a backbone's embeddings, on one machine and deployed."""

import json
import shutil

import numpy as np
import pytest

import fedsift
from noisy_learning.backbones import finding
from noisy_learning.backbones.cache import CACHE_VARIABLE
from tests.deployment.threads import Threads
from tests.support import interrupted_in_round, metrics, model_bytes, read_csv, write_csv
from tests.tiny_backbones import WORDS, write_text_model, write_timm_model


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("texts"), np.random.default_rng(0)
    rows = [
        {
            "note": " ".join([WORDS[n % 2]] * 3 + list(rng.choice(WORDS[2:], 4))),
            "label": "ab"[n % 2],
        }
        for n in range(150)
    ]
    table = write_csv(folder / "notes.csv", rows)
    scene = fedsift.build(table, text_column="note", clients=3, out=folder / "scene")
    return scene, write_text_model(folder / "backbone")


def chosen(run):
    settings = json.loads((run / "config.json").read_text())["settings"]
    return " ".join(settings[key] for key in ("model", "strategy", "method"))


def test_text_needs_no_setting_and_resumes_without_its_cache(texts, tmp_path, monkeypatch):
    scene, backbone = texts
    monkeypatch.setattr(finding.hub, "fetch", lambda *_: tmp_path / ("0" * 40))
    shutil.copytree(backbone, tmp_path / ("0" * 40))
    summary = fedsift.run(scene=scene, out=tmp_path / "run")
    with interrupted_in_round(2):
        fedsift.run(scene=scene, out=tmp_path / "stopped")
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "other-cache"))

    fedsift.resume(tmp_path / "stopped")

    assert (chosen(tmp_path / "run"), summary.accuracy > 0.9) == ("linear lbfgs sift", True)
    assert model_bytes(tmp_path / "stopped") == model_bytes(tmp_path / "run")
    shares = fedsift.load_model(tmp_path / "run").probabilities(["bad bad bad cat dog red blue"])
    assert shares[0, 1] > 0.5


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"model": "mlp"}, "mlp weighted-fedavg sift"),
        ({"strategy": "chunked", "method": "coteaching"}, "linear chunked coteaching"),
    ],
    ids=str,
)
def test_other_models_methods_and_strategies_train_on_embeddings(given, expected, texts, train):
    run = train(scene=texts[0], backbone=texts[1], rounds=8, batch_size=8, lr=0.1, **given)

    assert (chosen(run), metrics(run)[-1]["accuracy"] > 0.8) == (expected, True)


def test_images_go_through_a_backbone_at_the_given_size(train, tmp_path, monkeypatch):
    write_timm_model(tmp_path / "vit")
    monkeypatch.chdir(tmp_path)

    run = train(backbone="vit", backbone_size=16, batch_size=128)

    config = json.loads((run / "config.json").read_text())
    assert config["settings"]["backbone"] == str(tmp_path / "vit")
    assert config["backbone"]["preprocessing"]["size"] == 16
    assert metrics(run)[-1]["accuracy"] > 0.3


def test_a_changed_backbone_stops_a_resume_and_loses_nothing(texts, tmp_path):
    backbone = shutil.copytree(texts[1], tmp_path / "backbone")
    fedsift.run(scene=texts[0], backbone=backbone, rounds=1, out=tmp_path / "run")
    write_text_model(backbone, seed=1)

    with pytest.raises(fedsift.InputError, match="differ from the run's backbone"):
        fedsift.resume(tmp_path / "run", rounds=2)

    assert len(metrics(tmp_path / "run")) == 1


def test_a_deployed_client_uses_only_a_backbone_that_it_lists(texts, tmp_path, caplog):
    scene, backbone = texts
    site = Threads(tmp_path / "site", sorted(scene.glob("client-*")), scene / "test")
    own = shutil.copytree(backbone, site.folder / "client-0" / "config" / "bert")
    for config in site.nodes.values():
        config["backbones"] = str(own)
    settings = {"backbone": backbone, "batch_size": 128, "grid": "flower"}
    run = site.run(**settings)
    fedsift.run(scene=scene, backbone=backbone, rounds=2, out=tmp_path / "local")
    assert model_bytes(run) == model_bytes(tmp_path / "local")

    # Its copy of the run follows its client.toml, and not the coordinator's path.
    copy, audit = (site.folder / "client-0" / "latest").resolve(), tmp_path / "audit.csv"
    with pytest.raises(fedsift.InputError, match="does not hold the backbone"):
        fedsift.audit(copy, scene / "client-0", out=audit)
    lines = 'format = 1\nname = "c"\ncoordinator = "hub:1"\nbundles = []\nbackbones = ["bert"]\n'
    (own.parent / "client.toml").write_text(lines)
    assert len(read_csv(fedsift.audit(copy, scene / "client-0", out=audit))) == 40

    del site.nodes["client-1"]["backbones"]
    site.nodes["client-2"]["backbones"] = str(write_text_model(tmp_path / "ward-7", seed=1))
    absent = metrics(site.run(out="fewer", **settings))[0]["absent"]

    assert list(absent) == ["client-1", "client-2"]
    assert all("None of the backbones in its client.toml" in why for why in absent.values())
    assert "ward-7" not in str(absent)
    assert "ward-7 differ from the run's backbone" in caplog.text


def test_a_table_takes_no_backbone(tmp_path):
    table = write_csv(tmp_path / "t.csv", [{"age": n, "label": "ab"[n % 2]} for n in range(8)])
    shard = fedsift.import_data(table, out=tmp_path / "shard")

    with pytest.raises(fedsift.InputError, match="--backbone is for images and text"):
        fedsift.run(scene=shard, backbone="auto", out=tmp_path / "run")
