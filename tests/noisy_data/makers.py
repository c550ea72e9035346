"""Small data sets, and small files in each source's official format."""

import gzip
import io
import pickle
import struct
import tarfile

import numpy as np
from PIL import Image

from noisy_data.datasets import load_dataset
from noisy_data.schema.task import Task
from noisy_data.synthesis.build import build_scene
from noisy_data.synthesis.dataset import Dataset

CIFAR10_CLASSES = ["airplane", "automobile", "bird", "cat", "deer"]
CIFAR10_CLASSES += ["dog", "frog", "horse", "ship", "truck"]


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def labelled(labels, classes=10, **extras):
    """A data set of 2 x 2 images with these training labels."""
    names = tuple(map(str, range(classes))) if isinstance(classes, int) else tuple(classes)
    task = Task(dataset="toy", classes=names, shape=(2, 2, 1), mean=(0.5,), std=(0.25,))
    labels = np.asarray(labels, dtype=np.int64)
    inputs = pixels(len(labels), 2, 2, 1)
    return Dataset(task, inputs, labels, inputs[:5], labels[:5], **extras)


def build_named(name, recipe, out, source=None, force=False):
    build_scene(lambda: load_dataset(name, source), recipe, out, force, [source])


def snapshot(folder):
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")
    }


def idx_bytes(array):
    header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write_mnist(folder, zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in (("train", 40), ("t10k", 10)):
        arrays = {
            "images-idx3": pixels(size, 28, 28, seed=size),
            "labels-idx1": np.arange(size) % 10,
        }
        for kind, array in arrays.items():
            content = gzip.compress(idx_bytes(array)) if zipped else idx_bytes(array)
            (folder / f"{split}-{kind}-ubyte{'.gz' * zipped}").write_bytes(content)
    return folder


def write_svhn(folder):
    from scipy.io import savemat

    folder.mkdir(parents=True, exist_ok=True)
    for split, size in (("train", 30), ("test", 10)):
        labels = (np.arange(size, dtype=np.uint8) % 10 + 1)[:, None]
        images = pixels(32, 32, 3, size, seed=size)
        savemat(folder / f"{split}_32x32.mat", {"X": images, "y": labels})
    return folder


class _Python2Pickler(pickle._Pickler):
    """Writes text and bytes as Python 2's `str`, as in the official CIFAR batches."""

    def save_string(self, value):
        raw = value.encode() if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)

    dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def write_pickle(path, value):
    stream = io.BytesIO()
    _Python2Pickler(stream, protocol=2).dump(value)
    path.write_bytes(stream.getvalue().replace(b"cnumpy._core.", b"cnumpy.core."))


def write_cifar10(parent):
    folder = parent / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    write_pickle(folder / "batches.meta", {"label_names": CIFAR10_CLASSES, "num_vis": 3072})
    for seed, name in enumerate(["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]):
        labels = ((np.arange(20) + seed) % 10).tolist()
        write_pickle(folder / name, {"data": pixels(20, 3072, seed=seed), "labels": labels})
    return folder


def write_cifar100(parent):
    folder = parent / "cifar-100-python"
    folder.mkdir(parents=True)
    write_pickle(folder / "meta", {"fine_label_names": [f"kind_{n}" for n in range(100)]})
    for name, size in (("train", 200), ("test", 100)):
        fine = np.arange(size) % 100
        labels = {"fine_labels": fine.tolist(), "coarse_labels": (fine % 20).tolist()}
        write_pickle(folder / name, {"data": pixels(size, 3072, seed=size), **labels})
    return folder


def write_jpeg_copy(parent):
    folder = parent / "cifar10n"
    lines = ["file,clean,aggregate,worst"]
    for row in range(20):
        name = CIFAR10_CLASSES[row % 10]
        lines.append(f"train/{row:05}.jpg,{name},{name},{'cat' if row < 10 else name}")
        for path in (folder / f"train/{row:05}.jpg", folder / f"test/{name}/{row:04}.jpg"):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (32, 32), (10 * row,) * 3).save(path)
    (folder / "train.csv").write_text("\n".join(lines))
    return folder


def write_clothing1m(parent, train=30, test=4):
    """Image number n is grey with the value 5 n, and its class is n mod 3."""
    folder = parent / "clothing1m"
    (folder / "images/0").mkdir(parents=True)
    names = [f"images/0/{n},{n}.jpg" for n in range(train + test)]
    for n, name in enumerate(names):
        Image.new("L", (20 + n, 30), 5 * n).save(folder / name)
    pairs = [f"{name} {n % 3}" for n, name in enumerate(names)]
    lists = {
        "category_names_eng": ["T-Shirt", "Shirt", "Down Coat"],
        "noisy_train_key_list": names[:train],
        "noisy_label_kv": pairs[:train][::-1],
        "clean_test_key_list": names[train:],
        "clean_label_kv": pairs[train:],
    }
    for name, lines in lists.items():
        (folder / f"{name}.txt").write_text("\n".join(lines) + "\n")
    return folder


def pack(folder, archive):
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, f"w:{archive.suffix[1:]}") as tar:
        tar.add(folder, arcname=folder.name)
    return archive
