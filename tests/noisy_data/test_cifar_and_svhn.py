"""Small files in the official formats, read by us and by torchvision."""

import pickle

import numpy as np
import pytest
import torch
from scipy.io import savemat
from torchvision import datasets

from fedsift_base.errors import InputError
from noisy_data.datasets import load_dataset, source_files
from noisy_data.inspection import inspect_folder
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.assignment import assign
from noisy_data.synthesis.build import Recipe
from tests.noisy_data import makers
from tests.noisy_data.makers import build_named, pack, pixels, write_pickle

WRITERS = {"cifar10": makers.write_cifar10, "cifar100": makers.write_cifar100}


@pytest.mark.parametrize("form", ["folder", "parent", "archive", "archive's folder"])
@pytest.mark.parametrize("name", WRITERS)
def test_cifar_reads_as_in_torchvision(name, form, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *arguments: True)
    reader, folder = getattr(datasets, name.upper()), WRITERS[name](tmp_path)
    archive = pack(folder, tmp_path / "downloads" / reader.filename)
    source = {"folder": folder, "parent": tmp_path, "archive": archive}.get(form, archive.parent)

    data = load_dataset(name, source)

    train, test = reader(tmp_path), reader(tmp_path, train=False)
    assert np.array_equal(data.train_inputs, train.data)
    assert np.array_equal(data.test_inputs, test.data)
    assert (data.train_labels.tolist(), data.test_labels.tolist()) == (train.targets, test.targets)
    assert (data.task.dataset, list(data.task.classes)) == (name, train.classes)


@pytest.mark.parametrize("below", ["", "svhn", "svhn/train_32x32.mat", "svhn.tar.gz"])
def test_svhn_reads_as_in_torchvision(below, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.svhn, "check_integrity", lambda *arguments: True)
    folder = makers.write_svhn(tmp_path / "svhn")
    pack(folder, tmp_path / "svhn.tar.gz")

    build_named("svhn", Recipe.parse(1), tmp_path / "scene", tmp_path / below)

    scene = open_scene(tmp_path / "scene")
    for shard, split in ((scene.clients[0], "train"), (scene.test, "test")):
        theirs = datasets.SVHN(folder, split)
        assert np.array_equal(shard.inputs, theirs.data.transpose(0, 2, 3, 1)[shard.ids])
        assert np.array_equal(shard.labels, theirs.labels[shard.ids])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (None, "Cannot read"),
        ({"y": [1]}, "no array X"),
        ({"X": pixels(32, 32, 3, 2)}, "0 labels for 2 images"),
        ({"X": pixels(32, 32, 3, 2), "y": [0, 1]}, "holds the label 0"),
    ],
)
def test_a_faulty_svhn_file_is_refused(fields, message, tmp_path):
    path = makers.write_svhn(tmp_path) / "test_32x32.mat"
    path.write_bytes(path.read_bytes()[:500])
    if fields:
        savemat(path, fields)

    with pytest.raises(InputError, match=message):
        load_dataset("svhn", tmp_path)


@pytest.mark.parametrize(
    ("file", "value", "message"),
    [
        ("data_batch_3", None, "has no data_batch_3"),
        ("test_batch", [1], "does not hold a dict"),
        ("test_batch", {"data": pixels(2, 100)}, "no images of 32 x 32"),
        ("test_batch", {"data": pixels(2, 3072), "labels": [1]}, "1 labels for 2 images"),
        ("test_batch", {"data": pixels(2, 3072), "labels": [1, -1]}, "holds the label -1"),
        ("test_batch", {"data": np.array([None])}, "not of numbers"),
        ("batches.meta", {"label_names": ["cat"]}, "does not name 10 classes"),
    ],
)
def test_a_faulty_cifar_file_is_refused(file, value, message, tmp_path):
    path = makers.write_cifar10(tmp_path) / file
    path.unlink()
    if value:
        write_pickle(path, value)

    with pytest.raises(InputError, match=message):
        load_dataset("cifar10", tmp_path)


@pytest.mark.parametrize("damage", ["cut short", "bit changed", "not an archive"])
def test_a_damaged_archive_is_refused(damage, tmp_path):
    archive = pack(makers.write_cifar10(tmp_path), tmp_path / "cifar.tar.gz")
    content = bytearray(archive.read_bytes())
    content[-1000] ^= 1
    archive.write_bytes({"cut short": content[:-5000], "bit changed": content}.get(damage, b"no"))

    with pytest.raises(InputError, match="as a whole tar archive"):
        load_dataset("cifar10", archive)


@pytest.mark.parametrize("source", ["cifar.tar.gz", "cifar-10-batches-py"])
def test_a_source_past_the_size_limit_is_refused(source, tmp_path, monkeypatch):
    pack(makers.write_cifar10(tmp_path), tmp_path / "cifar.tar.gz")
    monkeypatch.setattr(source_files, "MAX_SOURCE_BYTES", 10_000)

    with pytest.raises(InputError, match="over the limit"):
        load_dataset("cifar10", tmp_path / source)


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("cifar-10-batches-py/data_batch_1", lambda v, path: path.write_bytes(pickle.dumps(v))),
        ("CIFAR-10_human.pt", torch.save),
    ],
)
def test_a_pickle_that_names_another_global_is_refused_and_not_run(file, save, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return np.save, (str(tmp_path / "ran.npy"), 1)

    makers.write_cifar10(tmp_path)
    save({"data": MakesAFile()}, tmp_path / file)

    with pytest.raises(InputError, match=r"names numpy\.save, which is not allowed"):
        load_dataset("cifar10n", tmp_path)
    assert not (tmp_path / "ran.npy").exists()


@pytest.mark.parametrize("noise", ["global-asym=1", "local-asym=1,1", "share-asym=1,1,1"])
def test_cifar100_flips_within_blocks_of_five(noise, tmp_path):
    data = load_dataset("cifar100", makers.write_cifar100(tmp_path))

    assigned = assign(Recipe.parse(1, noise=noise), data)

    true = data.train_labels[assigned.parts[0]]
    assert np.array_equal(assigned.given[0], 5 * (true // 5) + (true + 1) % 5)


@pytest.fixture
def cifar10n(tmp_path):
    """Label set number n differs from the clean labels in its first 10 n rows."""
    clean = load_dataset("cifar10", makers.write_cifar10(tmp_path)).train_labels
    keys = ["clean_label", "aggre_label", "random_label1", "random_label2", "random_label3"]
    sets = {
        key: (clean + (np.arange(100) < 10 * n)) % 10
        for n, key in enumerate([*keys, "worse_label"])
    }
    torch.save(sets, tmp_path / "CIFAR-10_human.pt")
    return tmp_path


def flips(name, noise, source, out):
    build_named(name, Recipe.parse(noise=noise), out, source, force=True)
    return sum(client.flipped for client in inspect_folder(out).clients)


def test_each_label_set_of_cifar10n_can_be_chosen(cifar10n):
    sets = ["aggregate", "random1", "random2", "random3", "worst"]
    noises = ["clean", *(f"real={name}" for name in sets), "real"]

    counts = [flips("cifar10n", noise, cifar10n, cifar10n / "scene") for noise in noises]

    assert counts == [0, 10, 20, 30, 40, 50, 50]
    facts = inspect_folder(cifar10n / "scene")
    assert (facts.dataset, facts.recipe["noise"]) == ("cifar10n", "real=worst")


def test_real_noise_can_be_split_on(cifar10n):
    recipe = Recipe.parse(10, "noniid-label=1", "real", "corrupted")

    assigned = assign(recipe, load_dataset("cifar10n", cifar10n))

    assert [set(labels) for labels in assigned.given] == [{label} for label in range(10)]


@pytest.mark.parametrize("zipped", [True, False])
def test_cifar100n_is_read_from_either_of_torchs_formats(zipped, tmp_path):
    archive = pack(makers.write_cifar100(tmp_path / "unpacked"), tmp_path / "cifar.tar.gz")
    clean = np.arange(200) % 100
    sets = {"clean_label": clean, "noisy_label": list(np.maximum(clean, 7))}
    torch.save(sets, tmp_path / "CIFAR-100_human.pt", _use_new_zipfile_serialization=zipped)

    assert flips("cifar100n", "real", archive, tmp_path / "scene") == 14


def test_a_label_file_that_is_absent_or_in_another_order_is_refused(tmp_path):
    makers.write_cifar10(tmp_path)
    with pytest.raises(InputError, match=r"needs CIFAR-10_human\.pt in or beside"):
        load_dataset("cifar10n", tmp_path)

    torch.save({"clean_label": np.arange(100) % 10}, tmp_path / "CIFAR-10_human.pt")
    with pytest.raises(InputError, match="different orders"):
        load_dataset("cifar10n", tmp_path)


@pytest.mark.parametrize("source", ["cifar10n", "", "copy.tar.xz"])
def test_the_jpeg_copy_is_read_packed_or_not(source, tmp_path):
    pack(makers.write_jpeg_copy(tmp_path), tmp_path / "copy.tar.xz")

    assert flips("cifar10n", "real", tmp_path / source, tmp_path / "scene") == 9

    scene = open_scene(tmp_path / "scene")
    client = scene.clients[0]
    assert client.inputs.mean(axis=(1, 2, 3)) == pytest.approx(10 * client.ids, abs=1)
    assert np.array_equal(np.rint(scene.test.inputs[:, 0, 0, 0] / 10) % 10, scene.test.labels)
    assert np.asarray(load_dataset("cifar10", tmp_path / source).train_inputs[:3]).max() == 20
    with pytest.raises(InputError, match=r"no label set 'random2'.*It has: worst, aggregate"):
        flips("cifar10n", "real=random2", tmp_path / source, tmp_path / "scene")


def test_the_real_cifar10n_has_its_published_noise_rates(real_data):
    if not (real_data / "cifar10n.tar.xz").exists():
        pytest.skip("no cifar10n.tar.xz among the real data")

    data = load_dataset("cifar10n", real_data / "cifar10n.tar.xz")

    rates = {name: np.mean(given != data.train_labels) for name, given in data.real_labels.items()}
    assert [round(100 * rates[n], 1) for n in ("aggregate", "random1", "worst")] == [9, 17.2, 40.2]
    assert np.bincount(data.test_labels).tolist() == [1000] * 10
    means = np.asarray(data.train_inputs[:1000]).mean(axis=(0, 1, 2)) / 255
    assert means == pytest.approx(data.task.mean, abs=0.01)
