"""The two models of `auto`, from the hub. `make test-hub` runs these."""

import shutil

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images
from sklearn.linear_model import RidgeClassifier

from noisy_learning.backbones.embedding import embed
from noisy_learning.backbones.finding import AUTO, locate_held, resolve

pytestmark = pytest.mark.hub


def test_photos_match_timms_own_loading():
    backbone = resolve("auto", "image", data_side=640)
    photos = [Image.fromarray(pixels[:, :427]) for pixels in load_sample_images().images]
    model = timm.create_model(f"local-dir:{backbone.folder}", pretrained=True, img_size=224).eval()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224)}
    transform = timm.data.create_transform(**config)
    with torch.no_grad():
        features = model(torch.stack([transform(photo) for photo in photos]))

    ours = embed(backbone, photos, precision="fp32")

    np.testing.assert_allclose(ours, torch.nn.functional.normalize(features), atol=1e-5)


def test_a_linear_head_learns_digits_from_a_hundred_thumbnails():
    digits = load_digits()
    thumbnails = [Image.fromarray((15 * each).astype(np.uint8)) for each in digits.images[:160]]

    rows = embed(resolve("auto", "image", data_side=8), thumbnails)

    head = RidgeClassifier(alpha=0.01).fit(rows[:100], digits.target[:100])
    assert head.score(rows[100:], digits.target[100:160]) > 0.7


def test_sentences_lie_nearest_to_their_paraphrases():
    sentences = ["Shares fell sharply.", "She scored a late goal.", "The patient has a fever."]
    paraphrases = ["Stock markets dropped.", "A striker won the match.", "His temperature is high."]
    backbone = resolve("auto", "text")

    similarity = embed(backbone, sentences) @ embed(backbone, paraphrases).T

    assert similarity.argmax(1).tolist() == [0, 1, 2]
    assert backbone.spec.preprocessing.max_tokens == 256


@pytest.mark.parametrize("kind", AUTO)
def test_it_serves_offline_and_from_a_copy(kind, tmp_path, monkeypatch):
    backbone = resolve("auto", kind)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    copy = shutil.copytree(backbone.folder, tmp_path / "copy")

    assert f"{backbone.spec.name}@{backbone.spec.revision}" == AUTO[kind]
    assert backbone.spec.width == 384
    assert resolve("auto", kind) == locate_held(backbone.spec, ["auto"]) == backbone
    assert resolve(str(copy), kind).spec.digest == backbone.spec.digest
