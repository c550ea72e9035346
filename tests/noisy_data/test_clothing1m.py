import random
import shutil
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from fedsift_base.errors import InputError
from noisy_data import lazy_images
from noisy_data.datasets import clothing1m, load_dataset
from noisy_data.importing.unlabelled import read_unlabelled
from noisy_data.inspection import inspect_folder
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.assignment import assign
from noisy_data.synthesis.build import Recipe, write_scene
from tests.noisy_data.makers import build_named, labelled, pixels, snapshot, write_clothing1m

REAL = Recipe.parse(3, "noniid-label=1", "real")


@pytest.fixture
def source(tmp_path):
    return write_clothing1m(tmp_path)


def test_a_scene_is_balanced_split_on_noisy_labels_and_has_no_truth(source, tmp_path, monkeypatch):
    monkeypatch.setattr(clothing1m, "SUBSET", 12)

    build_named("clothing1m", REAL, tmp_path / "scene", source.parent)

    facts, scene = inspect_folder(tmp_path / "scene"), open_scene(tmp_path / "scene")
    assert facts.classes == ["T-Shirt", "Shirt", "Down Coat"]
    assert [client.class_counts for client in facts.clients] == [[4, 0, 0], [0, 4, 0], [0, 0, 4]]
    assert [client.flipped for client in facts.clients] == [None] * 3
    assert facts.recipe["split_on"] == "corrupted"
    assert scene.test.labels.tolist() == [0, 1, 2, 0]
    for shard in scene.clients:
        assert shard.inputs.shape == (4, 256, 256, 3)
        assert shard.inputs.mean(axis=(1, 2, 3)) == pytest.approx(5 * shard.ids, abs=1)
        assert np.array_equal(shard.labels, shard.ids % 3)


@pytest.mark.parametrize(("seed", "rarest"), [(1, 1), (2, 0.05)])
def test_the_subset_takes_shuffled_samples_while_their_class_has_room(seed, rarest):
    labels = random.Random(0).choices(range(14), [rarest] + [1] * 13, k=3000)
    order, taken, counts = list(range(3000)), set(), Counter()
    random.Random(seed).shuffle(order)
    for row in order:
        if counts[labels[row]] < 640 / 14 and len(taken) < 640:
            taken.add(row)
            counts[labels[row]] += 1

    assigned = assign(Recipe.parse(1, seed=seed), labelled(labels, 14, balanced_subset=640))

    assert set(assigned.parts[0]) == taken


@pytest.mark.parametrize("size", [6, 30])
def test_the_subsets_size_can_be_set(size):
    data = labelled([0] * 50 + [1] * 15, 2, balanced_subset=10)

    (rows,) = assign(Recipe.parse(1, balanced_samples=size), data).parts

    assert np.bincount(data.train_labels[rows]).tolist() == [size // 2] * 2


@pytest.mark.parametrize("size", [(300, 451), (517, 400), (40, 30)])
def test_images_are_scaled_and_cropped_as_by_torchvision(source, size):
    path = source / "images/0/0,0.jpg"
    Image.fromarray(pixels(*size, 3)).save(path)

    (ours,) = load_dataset("clothing1m", source).train_inputs[:1]

    with Image.open(path) as image:
        theirs = transforms.CenterCrop(256)(transforms.Resize(256)(image))
    assert np.abs(ours.astype(int) - np.asarray(theirs)).max() <= 2


def test_images_are_streamed_and_never_all_in_memory(source, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_images, "BATCH", 2)
    data, rows = load_dataset("clothing1m", source), np.arange(150) % 30
    labels = data.train_labels[rows]
    data = replace(
        data, train_inputs=data.train_inputs[rows], train_labels=labels, real_labels={"a": labels}
    )

    tracemalloc.start()
    try:
        write_scene(data, Recipe.parse(1, noise="real"), tmp_path / "scene")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < (tmp_path / "scene/client-0/inputs.npy").stat().st_size / 3


@pytest.mark.parametrize("noise", ["clean", "global-sym=0.4", "local-asym=0.3,0.5"])
def test_only_real_noise_is_allowed(source, tmp_path, noise):
    with pytest.raises(InputError, match=r"true ones are unknown.*Use --noise real"):
        build_named("clothing1m", Recipe.parse(noise=noise), tmp_path / "scene", source)


def test_missing_images_are_counted_and_listed(source, tmp_path):
    shutil.rmtree(source / "images/0")

    with pytest.raises(InputError, match=r"(?s)34 image.*\.jpg is missing.*and 24 more"):
        build_named("clothing1m", REAL, tmp_path / "scene", source)


def test_all_corrupt_images_are_listed_and_nothing_is_left(source, tmp_path):
    (source / "images/0/3,3.jpg").write_text("<html>")
    cut = source / "images/0/31,31.jpg"
    cut.write_bytes(cut.read_bytes()[:-10])
    before = snapshot(tmp_path)

    with pytest.raises(InputError, match=r"(?s)2 image.*3,3.jpg is not a JPEG.*31,31.jpg .*trunc"):
        build_named("clothing1m", REAL, tmp_path / "scene", source)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("noisy_label_kv", "a.jpg 0\nb.jpg 3", "line 2: expected a path and a label from 0 to 2"),
        ("noisy_label_kv", "a.jpg", "line 1: expected a path"),
        ("clean_test_key_list", "\nb.jpg", "line 2: clean_label_kv.txt has no label for b.jpg"),
        ("category_names_eng", "\n", "is empty"),
        ("clean_label_kv", None, "Cannot read .*clean_label_kv"),
    ],
)
def test_a_faulty_list_is_refused_with_its_line(source, name, text, message):
    (source / f"{name}.txt").unlink()
    if text:
        (source / f"{name}.txt").write_text(text)

    with pytest.raises(InputError, match=message):
        load_dataset("clothing1m", source)


@pytest.mark.parametrize("size", [(1100, 1500), (300, 200)])
def test_a_new_photo_is_prepared_as_the_test_set_is(size, source, tmp_path):
    photo = source / "images/0/30,30.jpg"
    Image.fromarray(pixels(*size, 3)).save(photo)
    np.savez(tmp_path / "photo.npz", x=np.asarray(Image.open(photo))[None])
    data = load_dataset("clothing1m", source)

    for path in (photo, tmp_path / "photo.npz"):
        new = read_unlabelled(path, data.task).inputs
        np.testing.assert_array_equal(np.asarray(new), np.asarray(data.test_inputs[:1]))
