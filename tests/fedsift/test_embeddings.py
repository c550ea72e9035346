"""Training, `audit` and `predict` for a model that reads embeddings."""

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import fedsift
from fed_protocol.run_format import MODEL, RunConfig
from noisy_data.csv_out import from_text
from noisy_data.schema.task import Task
from noisy_data.storage.shard import open_shard
from noisy_data.synthesis.build import Recipe, write_scene
from noisy_data.synthesis.dataset import Dataset
from noisy_learning.backbones.embedding import embed
from noisy_learning.backbones.finding import resolve
from noisy_learning.data.augment import Augmentation
from noisy_learning.data.samples import Samples
from tests.noisy_data.makers import pixels
from tests.support import metrics, read_csv, write_csv
from tests.tiny_backbones import WIDTH, WORDS, write_text_model, write_timm_model

MARKUP = "=1+1; <script>alert(1)</script>"


def stored_head(run, shard, backbone):
    """Store a run with a random linear head, and return its probabilities for the shard."""
    run.mkdir()
    task = shard.manifest.task
    RunConfig(
        run_id="0",
        settings={"model": "linear", "precision": "fp32", "backbone": backbone.spec.name},
        horizon=1,
        on="local",
        task=task,
        scene_checksum="",
        versions={},
        backbone=backbone.spec,
    ).write(run)
    weight = torch.randn(2, WIDTH, generator=torch.Generator().manual_seed(0))
    safetensors.torch.save_file({"weight": weight, "bias": torch.zeros(2)}, run / MODEL)
    embedded = shard.embedded(embed(backbone, shard.originals(), precision="fp32"))
    samples = Samples(embedded, task.embedded(WIDTH), Augmentation(), torch.device("cpu"))
    return (torch.from_numpy(samples.features) @ weight.T).softmax(1).numpy()


def test_texts_are_predicted_audited_and_corrected(tmp_path):
    texts = [MARKUP, "a long\ntext " * 20_000, *WORDS[:6]]
    rows = [{"body": text, "label": "ab"[n % 2]} for n, text in enumerate(texts)]
    source, run = write_csv(tmp_path / "t.csv", rows), tmp_path / "run"
    shard = open_shard(fedsift.import_data(source, text_column="body", out=tmp_path / "shard"))
    write_text_model(tmp_path / "backbone")
    expected = stored_head(run, shard, resolve(str(tmp_path / "backbone"), "text"))

    predicted = read_csv(fedsift.predict(run, source, out=tmp_path / "new.csv"))
    audit = read_csv(fedsift.audit(run, shard.folder, out=tmp_path / "audit.csv"))

    assert [float(row["p(a)"]) for row in predicted] == pytest.approx(expected[:, 0], abs=1e-4)
    np.testing.assert_allclose(fedsift.load_model(run).probabilities(texts), expected, atol=1e-4)
    shown = {row["index"]: row["text"] for row in audit}
    assert (shown["0"][0], from_text(shown["0"])) == ("'", MARKUP)
    assert shown["1"] == ("a long text " * 100)[:1000] + " [...]"
    page = (tmp_path / "audit.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    review = write_csv(tmp_path / "review.csv", [row | {"label": "b"} for row in audit])
    again = open_shard(fedsift.import_data(shard.folder, corrections=review, out=tmp_path / "new"))
    assert (list(again.inputs), again.labels.tolist()) == (list(shard.inputs), [1] * 8)
    assert again.inputs_checksum == shard.inputs_checksum
    with pytest.raises(fedsift.InputError, match="Text 1 is empty"):
        fedsift.load_model(run).probabilities(["fine", ""])


def test_a_new_photo_is_embedded_as_an_imported_one(tmp_path):
    for n in range(4):
        (tmp_path / f"i/{n % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(90, 120, 3, seed=n)).save(tmp_path / f"i/{n % 2}/{n}.png")
    shard = open_shard(fedsift.import_data(tmp_path / "i", image_size=4, out=tmp_path / "shard"))
    write_timm_model(tmp_path / "backbone")
    expected = stored_head(tmp_path / "run", shard, resolve(str(tmp_path / "backbone"), "image"))

    shares = fedsift.load_model(tmp_path / "run").probabilities(tmp_path / "i")

    np.testing.assert_allclose(shares, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "method", "strategy"), [("linear", "ce", "chunked"), ("auto", "mixup", "fedavg")]
)
def test_embeddings_train_with_the_usual_settings(model, method, strategy, train, tmp_path):
    labels = np.arange(300) % 2
    vectors = np.random.default_rng(0).normal(labels[:, None] - 0.5, size=(300, 64))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    task = Task.of_text(["a", "b"], "text").embedded(64)
    data = Dataset(task, vectors[:200], labels[:200], vectors[200:], labels[200:])
    write_scene(data, Recipe.parse(2, "iid", "clean"), tmp_path / "scene")

    run = train(scene=tmp_path / "scene", model=model, method=method, strategy=strategy, rounds=5)

    assert metrics(run)[-1]["accuracy"] > 0.9
