"""CIFAR-10 and CIFAR-100, from the batches of their "python version"."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.datasets import cifar_jpeg
from noisy_data.datasets.download import download
from noisy_data.datasets.labels import checked_labels
from noisy_data.datasets.pickles import read_pickle
from noisy_data.datasets.source_files import REFETCH, Bundle, open_bundle
from noisy_data.schema.task import Images, Ints, Task
from noisy_data.synthesis.dataset import Dataset

SHAPE = (32, 32, 3)


@dataclass(frozen=True)
class Edition:
    name: str
    num_classes: int
    usual_names: tuple[str, ...]
    markers: tuple[str, ...]  # the file of class names comes first
    train_files: tuple[str, ...]
    test_file: str
    key_prefix: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    asym_block: int | None = None


CIFAR10 = Edition(
    name="cifar10",
    num_classes=10,
    usual_names=("cifar-10-batches-py", "cifar-10-python.tar.gz", "cifar10n", "cifar10n.tar.xz"),
    markers=("batches.meta", cifar_jpeg.INDEX),
    train_files=tuple(f"data_batch_{number}" for number in range(1, 6)),
    test_file="test_batch",
    key_prefix="",
    mean=(0.4914, 0.4822, 0.4465),
    std=(0.2023, 0.1994, 0.2010),
)
CIFAR100 = Edition(
    name="cifar100",
    num_classes=100,
    usual_names=("cifar-100-python", "cifar-100-python.tar.gz"),
    markers=("meta",),
    train_files=("train",),
    test_file="test",
    key_prefix="fine_",
    mean=(0.507, 0.487, 0.441),
    std=(0.267, 0.256, 0.276),
    asym_block=5,
)


def load_cifar10(source: Path | None) -> Dataset:
    return _load(CIFAR10, source)


def load_cifar100(source: Path | None) -> Dataset:
    return _load(CIFAR100, source)


def _load(edition: Edition, source: Path | None) -> Dataset:
    bundle = open_bundle(source or _download(edition), edition.markers, edition.usual_names)
    return read_cifar(edition, bundle, edition.name)


def read_cifar(edition: Edition, bundle: Bundle, name: str) -> Dataset:
    is_official = bundle.has(edition.markers[0])
    classes = _read_classes(edition, bundle) if is_official else cifar_jpeg.CLASSES
    task = Task(dataset=name, classes=classes, shape=SHAPE, mean=edition.mean, std=edition.std)
    if not is_official:
        return cifar_jpeg.read_jpeg_copy(bundle, task)
    batches = [_read_batch(edition, bundle, file) for file in edition.train_files]
    return Dataset(
        task,
        np.concatenate([images for images, _ in batches]),
        np.concatenate([labels for _, labels in batches]),
        *_read_batch(edition, bundle, edition.test_file),
        asym_block=edition.asym_block,
    )


def _read_classes(edition: Edition, bundle: Bundle) -> tuple[str, ...]:
    file = edition.markers[0]
    path = bundle.location / file
    names = read_pickle(bundle.read(file), path).get(f"{edition.key_prefix}label_names")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        names = []
    if not len(set(names)) == len(names) == edition.num_classes:
        raise InputError(f"{path} does not name {edition.num_classes} classes. {REFETCH}")
    return tuple(names)


def _read_batch(edition: Edition, bundle: Bundle, file: str) -> tuple[Images, Ints]:
    path = bundle.location / file
    batch = read_pickle(bundle.read(file), path)
    rows = batch.get("data")
    if not isinstance(rows, np.ndarray) or rows.dtype != np.uint8 or rows.shape[1:] != (3072,):
        raise InputError(f"{path} has no images of 32 x 32 x 3 bytes. {REFETCH}")
    if not len(rows):
        raise InputError(f"{path} holds no data. {REFETCH}")
    stored = batch.get(f"{edition.key_prefix}labels")
    labels = checked_labels(stored, len(rows), range(edition.num_classes), path)
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def _download(edition: Edition) -> Path:
    from torchvision import datasets  # slow to import

    # Only the address and checksum: torchvision's own reader unpickles without limits.
    remote = getattr(datasets, edition.name.upper())
    archive = ([remote.url], remote.filename, remote.tgz_md5)
    return download(edition.name, edition.name, [archive]) / str(remote.filename)
