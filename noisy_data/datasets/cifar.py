"""CIFAR-10 and CIFAR-100 from their "python version", and with CIFAR-N's human labels.

CIFAR-10 may also be JPEG files: train.csv names the training images, test/<class>/ has the rest.
"""

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from fedsift_base.errors import InputError, suggest
from noisy_data.csv_in import decode
from noisy_data.datasets import source_files
from noisy_data.datasets.pickles import read_pickle
from noisy_data.datasets.source_files import REFETCH, SourceFiles, checked_labels, open_source
from noisy_data.schema.task import Images, Ints, Task
from noisy_data.synthesis.dataset import Dataset
from noisy_data.synthesis.transitions import Table, parse_csv

SHAPE = (32, 32, 3)
ORIGIN = "the CIFAR-N authors' repository, github.com/UCSC-REAL/cifar-10-100n"
JPEG_INDEX = "train.csv"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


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
    label_sets: dict[str, str]  # CIFAR-N's: our name, and its key in the file. The default is first
    asym_block: int | None = None


CIFAR10 = Edition(
    name="cifar10",
    num_classes=10,
    usual_names=("cifar-10-batches-py", "cifar-10-python.tar.gz", "cifar10n", "cifar10n.tar.xz"),
    markers=("batches.meta", JPEG_INDEX),
    train_files=tuple(f"data_batch_{number}" for number in range(1, 6)),
    test_file="test_batch",
    key_prefix="",
    mean=(0.4914, 0.4822, 0.4465),
    std=(0.2023, 0.1994, 0.2010),
    label_sets={"worst": "worse_label", "aggregate": "aggre_label"}
    | {f"random{number}": f"random_label{number}" for number in (1, 2, 3)},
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
    label_sets={"fine": "noisy_label"},
    asym_block=5,
)


def load_cifar(edition: Edition, source: Path | None) -> Dataset:
    files = open_source(source or _download(edition), edition.markers, edition.usual_names)
    return _read_cifar(edition, files, edition.name)


def _read_cifar(edition: Edition, files: SourceFiles, name: str) -> Dataset:
    is_official = files.has(edition.markers[0])
    classes = _read_classes(edition, files) if is_official else CLASSES
    task = Task(dataset=name, classes=classes, shape=SHAPE, mean=edition.mean, std=edition.std)
    if not is_official:
        return _read_jpeg_copy(files, task)
    batches = [_read_batch(edition, files, file) for file in edition.train_files]
    return Dataset(
        task,
        np.concatenate([images for images, _ in batches]),
        np.concatenate([labels for _, labels in batches]),
        *_read_batch(edition, files, edition.test_file),
        asym_block=edition.asym_block,
    )


def _read_classes(edition: Edition, files: SourceFiles) -> tuple[str, ...]:
    file = edition.markers[0]
    path = files.location / file
    names = read_pickle(files, file).get(f"{edition.key_prefix}label_names")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        names = []
    if not len(set(names)) == len(names) == edition.num_classes:
        raise InputError(f"{path} does not name {edition.num_classes} classes. {REFETCH}")
    return tuple(names)


def _read_batch(edition: Edition, files: SourceFiles, file: str) -> tuple[Images, Ints]:
    path, batch = files.location / file, read_pickle(files, file)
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
    return source_files.download(edition.name, [archive]) / str(remote.filename)


def load_cifar_n(edition: Edition, source: Path | None) -> Dataset:
    """CIFAR's images with the labels that crowd workers gave them."""
    name, file = f"{edition.name}n", f"CIFAR-{edition.num_classes}_human.pt"
    if source is None:
        raise InputError(
            f"{name} is not downloaded for you. Fetch {edition.usual_names[1]} from the CIFAR "
            f"home page and {file} from {ORIGIN}, and pass the folder that holds both as --source."
        )
    files = open_source(source, edition.markers, edition.usual_names)
    data, keys = _read_cifar(edition, files, name), edition.label_sets
    beside = files.location.resolve().parent
    for place in (files, *map(SourceFiles, [files.location.parent, beside, beside / "data"])):
        if place.has(file):
            return replace(data, real_labels=_read_label_file(place, file, keys, data))
    if files.has(JPEG_INDEX):
        index = _read_index(files)
        if sets := {key: _label_column(index, key) for key in keys if key in index.rows[0].cells}:
            return replace(data, real_labels=sets)
    raise InputError(f"{name} needs {file} in or beside {files.location}. Fetch it from {ORIGIN}.")


def _read_label_file(
    files: SourceFiles, file: str, keys: dict[str, str], data: Dataset
) -> dict[str, Ints]:
    path, stored = files.location / file, read_pickle(files, file)

    def labels(key: str) -> Ints:
        allowed = range(len(data.task.classes))
        return checked_labels(stored.get(key), len(data.train_labels), allowed, path)

    if not np.array_equal(labels("clean_label"), data.train_labels):
        raise InputError(
            f"The clean labels in {path} are not those of the images, so the two are in different "
            "orders. Use CIFAR's python version, in its original order."
        )
    sets = {label_set: labels(key) for label_set, key in keys.items() if key in stored}
    if not sets:
        raise InputError(f"{path} has none of {', '.join(keys.values())}. {REFETCH}")
    return sets


def _read_jpeg_copy(files: SourceFiles, task: Task) -> Dataset:
    index = _read_index(files)
    column = index.rows[0].cells.index("file")
    train_names = [row.cells[column] for row in index.rows[1:]]
    by_class = [_test_images(files, name) for name in CLASSES]
    test_names = [name for names in by_class for name in names]
    train, test = (files.images(names, SHAPE[0]) for names in (train_names, test_names))
    test_labels = np.repeat(np.arange(len(CLASSES)), [len(names) for names in by_class])
    return Dataset(task, train, _label_column(index, "clean"), test, test_labels)


def _read_index(files: SourceFiles) -> Table:
    path = files.location / JPEG_INDEX
    index = parse_csv(path, decode(path, files.read(JPEG_INDEX), "utf-8"))
    if len(index.rows) < 2 or not {"file", "clean"} <= set(index.rows[0].cells):
        raise InputError(f"{index.path} needs rows under the columns file and clean. {REFETCH}")
    return index


def _label_column(index: Table, name: str) -> Ints:
    header, *rows = index.rows
    column = header.cells.index(name)
    for row in rows:
        if (label := row.cells[column]) not in CLASSES:
            raise index.fault(row, f"'{label}' is not a CIFAR-10 class. {suggest(label, CLASSES)}")
    return np.array([CLASSES.index(row.cells[column]) for row in rows], dtype=np.int64)


def _test_images(files: SourceFiles, label: str) -> list[str]:
    paths = map(PurePosixPath, files.names_in(f"test/{label}"))
    names = [str(path) for path in paths if path.suffix == ".jpg" and path.name[0] != "."]
    if not names:
        raise InputError(f"{files.location} has no images in test/{label}. Unpack it again.")
    return names
