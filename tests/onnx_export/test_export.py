import json
import shutil

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

import fedsift
from fedsift.onnx_export.card import _as_text
from fedsift.onnx_export.resizing import FILTERS, resize
from noisy_learning.backbones.images import ImageEncoder
from noisy_learning.backbones.spec import ImagePreprocessing
from tests import tiny_backbones
from tests.conftest import ROOT
from tests.onnx_export.runtime import assert_as_predicted, by_the_card, exported, table_inputs
from tests.support import patients, write_csv

MARKUP = "<script>*a*|[b](c)`</script>"
FP32 = {"precision": "fp32", "workers": 1}


def trained(source, folder, reading=(), **settings):
    shard = fedsift.import_data(source, out=folder / "north", **dict(reading))
    fedsift.run(scene=shard, out=folder / "run", **FP32 | settings)
    return folder / "run"


def photos(count, height, width):
    """Patches of scikit-learn's two photos, in turn."""
    both, rng = load_sample_images().images, np.random.default_rng(0)
    corners = enumerate(rng.integers(100, size=(count, 2)))
    return np.stack([both[n % 2][y::4, x::4][:height, :width] for n, (y, x) in corners])


def saved(path, images, labels=None):
    np.savez(path, x=images, y=np.arange(len(images)) % 2 if labels is None else labels)
    return path


def test_a_table_with_empty_cells_and_odd_categories(tmp_path):
    rows = [
        {"grade": ("1", "2", "a+ (b)")[n % 3], **row, "outcome": row["outcome"] + MARKUP}
        | {"born": 1.7e12 + 9 * row["age"], "dose": 0.1}  # too fine for float32; constant
        for n, row in enumerate(patients(200))
    ]
    reading = {"label_column": "outcome", "categorical": ["grade"], "holdout": 0.2}
    run = trained(write_csv(tmp_path / "rows.csv", rows), tmp_path, reading)
    odd = [{}, {"age": ""}, {"weight": 1e9}, {"smoker": " YES"}, {"smoker": ""}, {"site": "new"}]
    odd += [{"grade": "2.0"}, {"grade": "A+  (b)"}, {"grade": "aa b"}, {"dose": 7}]
    new = [row | change for change in odd for row in rows[:20]]

    session, names = exported(run, tmp_path)

    (found,) = session.run(None, table_inputs(new, names))
    assert_as_predicted(found, run, write_csv(tmp_path / "new.csv", new), tmp_path)
    assert names["classes"] == list(fedsift.load_model(run).classes)
    card, summary = (tmp_path / "model.card.md").read_text(), (run / "summary.json").read_text()
    assert "160 samples at one client" in card
    assert f"| Accuracy | {json.loads(summary)['accuracy']:.1%} |" in card
    assert "| strategy | lbfgs |" in card
    assert "<script" not in MarkdownIt().render(card)
    for private in (tmp_path, ROOT, "north"):
        assert str(private).encode() not in card.encode() + (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("columns", [("age", "weight"), ("smoker",)])
def test_a_table_of_one_kind_of_column_has_one_input(tmp_path, columns):
    rows = [{name: row[name] for name in (*columns, "outcome")} for row in patients(100)]
    source = write_csv(tmp_path / "rows.csv", rows)
    run = trained(source, tmp_path, {"label_column": "outcome"}, model="mlp", batch_size=8)

    session, names = exported(run, tmp_path)

    assert len(session.get_inputs()) == 1
    assert_as_predicted(session.run(None, table_inputs(rows, names))[0], run, source, tmp_path)


def test_a_cnn_on_images_of_its_own_size_and_another(tmp_path):
    source = saved(tmp_path / "data.npz", images := photos(60, 20, 24))
    run = trained(source, tmp_path, model="cnn", rounds=4, batch_size=8)
    (tmp_path / "large").mkdir()
    large = [Image.fromarray(each) for each in photos(9, 70, 45)]
    for number, image in enumerate(large):
        image.save(tmp_path / "large" / f"{number}.png")

    session, _ = exported(run, tmp_path)

    (found,) = session.run(None, {"images": images})
    assert_as_predicted(found, run, source, tmp_path)
    np.testing.assert_allclose(session.run(None, {"images": images[:1]})[0], found[:1], atol=1e-6)
    assert_as_predicted(by_the_card(tmp_path, large), run, tmp_path / "large", tmp_path)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_an_image_backbone(tmp_path, library):
    if library == "timm":
        backbone, images = tiny_backbones.write_timm_model(tmp_path / "vit"), photos(60, 20, 24)
    else:
        backbone = tiny_backbones.write_transformers_image_model(tmp_path / "resnet", "resnet")
        images = photos(60, 40, 40)[..., :1]
    run = trained(source := saved(tmp_path / "data.npz", images), tmp_path, backbone=backbone)

    session, _ = exported(run, tmp_path)

    assert_as_predicted(session.run(None, {"images": images})[0], run, source, tmp_path)
    assert str(tmp_path) not in (tmp_path / "model.card.md").read_text()


def text_rows(repeats):
    words = ("good", "Bad")
    texts = [
        f"{words[n % 2]} " * (1 + n % 3) + f"{n} " + "cat " * repeats * (n % 5) for n in range(40)
    ]
    return [{"text": text, "label": words[n % 2]} for n, text in enumerate(texts)]


@pytest.mark.parametrize("pooling", [None, "lasttoken"])
def test_a_text_backbone_with_its_tokenizer(tmp_path, pooling):
    backbone = tiny_backbones.write_text_model(tmp_path / "e5-small", pooling)  # it has a prefix
    source = write_csv(tmp_path / "texts.csv", rows := text_rows(9))
    run = trained(source, tmp_path, {"text_column": "text"}, backbone=backbone, method="ce")

    fedsift.export(run, out=tmp_path / "model.onnx")

    found = by_the_card(tmp_path, [row["text"] for row in rows])
    assert_as_predicted(found, run, source, tmp_path)


@pytest.mark.hub
def test_the_auto_image_backbone(tmp_path):
    digits = load_digits()
    images = (15 * digits.images[:30, :, :, None]).astype(np.uint8)
    source = saved(tmp_path / "data.npz", images, digits.target[:30] % 2)
    run = trained(source, tmp_path, backbone="auto", backbone_size=112)

    session, _ = exported(run, tmp_path)

    assert_as_predicted(session.run(None, {"images": images})[0], run, source, tmp_path)


@pytest.mark.hub
def test_the_auto_text_backbone(tmp_path):
    source = write_csv(tmp_path / "texts.csv", rows := text_rows(1) + text_rows(70)[:5])
    run = trained(source, tmp_path, {"text_column": "text"}, backbone="auto")

    fedsift.export(run, out=tmp_path / "model.onnx")

    found = by_the_card(tmp_path, [row["text"] for row in rows])
    assert_as_predicted(found, run, source, tmp_path)


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize("crop", [None, 0.875, 0.9])
@pytest.mark.parametrize("shape", [(8, 8), (33, 71), (80, 29)])
def test_images_are_resized_to_pillows_very_pixels(shape, crop, resample, tmp_path):
    how = ImagePreprocessing(size=32, crop=crop, resample=resample, mean=[0] * 3, std=[1] * 3)
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    (wanted,) = ImageEncoder("", tmp_path, how).prepare([Image.fromarray(pixels)], range(1), 1)

    found = resize(torch.from_numpy(pixels).permute(2, 0, 1)[None], (32, 32), resample, crop)

    np.testing.assert_array_equal(found[0].permute(1, 2, 0), wanted.values)


def test_a_bf16_run_without_its_scene_or_scores_exports_in_float32(train, small_scene, tmp_path):
    scene = shutil.copytree(small_scene, tmp_path / "scene")
    run = train(scene=scene, model="mlp", precision="bf16", workers=1, rounds=1)
    shutil.rmtree(scene)
    (run / "summary.json").unlink()
    images = np.zeros(
        (3, *json.loads((run / "config.json").read_text())["task"]["shape"]), np.uint8
    )

    session, _ = exported(run, tmp_path)

    wanted = fedsift.load_model(run).probabilities(images)
    np.testing.assert_allclose(session.run(None, {"images": images})[0], wanted, atol=0.01)
    card = (tmp_path / "model.card.md").read_text()
    assert "has no scores" in card
    assert "does not record its clients' sizes" in card


class Branching(torch.nn.Linear):
    def __init__(self, shape, classes):
        super().__init__(int(np.prod(shape)), classes)

    def forward(self, inputs):
        return super().forward((inputs if inputs.sum() > 0 else -inputs).flatten(1))


def test_a_mistake_is_named_and_nothing_is_written(train, tmp_path):
    run = train(model=f"{__name__}:Branching", workers=1, rounds=1)
    (tmp_path / "taken.card.md").write_text("mine")

    for name, cause in {"m.pt": "must end in", "taken.onnx": "exists", "m.onnx": "branch"}.items():
        with pytest.raises(fedsift.InputError, match=cause):
            fedsift.export(run, out=tmp_path / name)

    assert [file.name for file in tmp_path.glob("*.*")] == ["taken.card.md"]


@pytest.mark.parametrize("text", [MARKUP, r"a\|b", "_a_ b_c ~~d~~", "![a](b) &amp; <http://a.b>"])
def test_a_users_text_stays_text_in_the_card(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(f"| {_as_text(text)} |\n|---|")

    (cell,) = (token for token in tokens if token.type == "inline")
    assert [(each.type, each.content) for each in cell.children] == [("text", text)]
