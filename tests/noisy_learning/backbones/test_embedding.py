import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

from fedsift_base.errors import InputError
from fedsift_base.events import Advanced, subscribed
from noisy_learning.backbones.embedding import CPU, TextsTruncated, embed, resolve_precision
from noisy_learning.backbones.finding import locate, resolve
from noisy_learning.backbones.images import ImageEncoder
from noisy_learning.backbones.text import TextEncoder
from tests import tiny_backbones as tiny
from tests.noisy_learning.backbones.samples import Watched, images, texts


def assert_close(ours, features):
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, normalize(features).detach().numpy(), atol=1e-5)


def exact(backbone, samples):
    return embed(backbone, samples, precision="fp32", threads=1)


@pytest.mark.parametrize("pooling", ["avg", "token"])
def test_timm_gives_what_its_own_transform_and_model_give(tmp_path, pooling):
    folder = tiny.write_timm_model(tmp_path, pooling=pooling)
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"]["crop_pct"] = 0.5
    (folder / "config.json").write_text(json.dumps(config))
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    samples = images(3, size=(96, 64))

    ours = exact(resolve(str(folder), "image"), samples)

    assert_close(ours, model(torch.stack([transform(image) for image in samples])))


@pytest.mark.parametrize("architecture", ["vit", "resnet"])
def test_transformers_gives_what_its_classifier_is_given(tmp_path, architecture):
    folder, samples = tiny.write_transformers_image_model(tmp_path, architecture), images(3)
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    model.classifier = torch.nn.Flatten()
    pixels = torch.from_numpy(np.stack(samples)).permute(0, 3, 1, 2)

    ours = exact(resolve(str(folder), "image"), samples)

    assert_close(ours, model((pixels / 255 - 0.5) / 0.25).logits)


def test_dinov2s_positions_shrink_as_in_timm(tmp_path):
    folder, samples = tiny.write_transformers_image_model(tmp_path, "dinov2"), images(2, (16, 16))
    model = transformers.AutoModel.from_pretrained(folder)
    positions = timm.layers.resample_abs_pos_embed(model.embeddings.position_embeddings, [2, 2])
    model.embeddings.position_embeddings = torch.nn.Parameter(positions)
    pixels = torch.from_numpy(np.stack(samples)).permute(0, 3, 1, 2)

    ours = exact(resolve(str(folder), "image", image_size=16), samples)

    assert_close(ours, model((pixels / 255 - 0.5) / 0.25).pooler_output)


@pytest.mark.parametrize("write", [tiny.write_timm_model, tiny.write_transformers_image_model])
def test_a_transformer_runs_at_another_size(tmp_path, write):
    usual, larger = (resolve(str(write(tmp_path)), "image", image_size=n) for n in (None, 48))

    assert (usual.spec.preprocessing.size, larger.spec.preprocessing.size) == (32, 48)
    assert not np.allclose(exact(usual, images(2)), exact(larger, images(2)))


@pytest.mark.parametrize(
    ("flag", "pool"),
    [
        (None, lambda hidden: hidden.mean(0)),
        ("cls_token", lambda hidden: hidden[0]),
        ("max_tokens", lambda hidden: hidden.amax(0)),
        ("lasttoken", lambda hidden: hidden[-1]),
    ],
)
def test_sorted_and_padded_texts_give_what_each_gives_alone(tmp_path, monkeypatch, flag, pool):
    monkeypatch.setattr(TextEncoder, "chunk", 7)
    folder, samples = tiny.write_text_model(tmp_path, flag), [*texts(12), ""]
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    alone = [model(**tokenizer(text, return_tensors="pt"))[0][0] for text in samples]

    ours = exact(resolve(str(folder), "text"), samples)

    assert_close(ours, torch.stack([pool(hidden) for hidden in alone]))


def test_e5_gets_its_prefix(text_backbone, tmp_path):
    e5 = resolve(str(shutil.copytree(text_backbone.folder, tmp_path / "e5-small-v2")), "text")

    assert np.array_equal(exact(e5, ["cat"]), exact(text_backbone, ["query: cat"]))


def test_overlong_texts_are_cut_with_one_warning(text_backbone, monkeypatch):
    monkeypatch.setattr(TextEncoder, "chunk", 2)
    fits, events = "cat " * (tiny.MAX_TOKENS - 2), []

    with subscribed(events.append):
        rows = exact(text_backbone, [fits, fits + "dog", "cat " * 250_000, "dog"])

    np.testing.assert_allclose(rows[1:3], rows[[0, 0]], atol=1e-6)
    warnings = [event for event in events if isinstance(event, TextsTruncated)]
    assert warnings == [TextsTruncated(count=2, total=4, max_tokens=tiny.MAX_TOKENS)]


def test_samples_are_read_a_chunk_ahead_at_most(image_backbone, monkeypatch):
    monkeypatch.setattr(ImageEncoder, "chunk", 4)
    monkeypatch.setattr("noisy_learning.backbones.embedding.PROGRESS_SECONDS", 0)
    read, progress = [], []

    with subscribed(lambda event: progress.append((type(event), event.done, len(read)))):
        embed(image_backbone, Watched(images(10), read.append))

    assert sorted(read) == list(range(10))
    assert progress == [(Advanced, 4, 4), (Advanced, 8, 8), (Advanced, 10, 10)]


def test_the_thread_count_and_the_generator_are_left_as_they_were(image_backbone, text_backbone):
    embed(text_backbone, ["cat"])  # so that the image model has to be loaded again
    threads, generator, during = torch.get_num_threads(), torch.get_rng_state(), []

    with subscribed(lambda _: during.append(torch.get_num_threads())):
        embed(locate(image_backbone.spec), images(1), threads=threads + 1)

    assert during == [threads + 1]
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), generator)


def test_threads_can_share_a_backbone(text_backbone):
    samples = [*texts(100), *["cat " * 40] * 100]

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(exact, [text_backbone] * 3, [samples] * 3))

    assert all(np.array_equal(result, exact(text_backbone, samples)) for result in results)


@pytest.mark.parametrize(("native", "chosen"), [(True, "bf16"), (False, "fp32")])
def test_a_cpu_takes_bf16_only_if_it_has_it(monkeypatch, native, chosen):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)

    assert resolve_precision("auto", CPU) == chosen
    assert resolve_precision("fp32", CPU) == "fp32"


def test_bf16_is_close(image_backbone, text_backbone):
    for backbone, samples in (image_backbone, images(3)), (text_backbone, texts(3)):
        difference = embed(backbone, samples, precision="bf16") - exact(backbone, samples)

        assert 0 < np.abs(difference).max() < 0.02


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_is_close(image_backbone, text_backbone):
    for backbone, samples in (image_backbone, images(3)), (text_backbone, texts(3)):
        rows = embed(backbone, samples, device=torch.device("cuda", 0))

        np.testing.assert_allclose(rows, exact(backbone, samples), atol=0.02)


def test_grey_images_count_as_rgb(image_backbone):
    grey = images(1)[0].convert("L")

    assert np.array_equal(
        exact(image_backbone, [grey]), exact(image_backbone, [grey.convert("RGB")])
    )


def test_no_samples_give_no_rows(image_backbone):
    assert embed(image_backbone, []).shape == (0, tiny.WIDTH)


def test_samples_that_it_would_misread_are_refused(image_backbone, text_backbone):
    with pytest.raises(InputError, match="takes images, not str"):
        embed(image_backbone, ["cat"])
    with pytest.raises(InputError, match="takes text, not Image"):
        embed(text_backbone, images(1))
    with pytest.raises(InputError, match="8-bit"):
        embed(image_backbone, [Image.new("I;16", (8, 8), 4000)])
