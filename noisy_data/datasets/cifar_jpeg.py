"""CIFAR-10 as JPEG files: train.csv names the training images, and test/<class>/ has the rest."""

from pathlib import PurePosixPath

import numpy as np

from fedsift_base.errors import InputError, suggest
from noisy_data.datasets.image_files import ImageFiles
from noisy_data.datasets.source_files import REFETCH, Bundle
from noisy_data.schema.task import Ints, Task
from noisy_data.synthesis.dataset import Dataset
from noisy_data.synthesis.tables import Table, parse_csv

INDEX = "train.csv"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def read_jpeg_copy(bundle: Bundle, task: Task) -> Dataset:
    index = read_index(bundle)
    column = index.rows[0].cells.index("file")
    train_names = [row.cells[column] for row in index.rows[1:]]
    by_class = [_test_images(bundle, name) for name in CLASSES]
    test_names = [name for names in by_class for name in names]
    train, test = (
        ImageFiles(bundle.location, names, task.shape[0], bundle.has, bundle.read)
        for names in (train_names, test_names)
    )
    test_labels = np.repeat(np.arange(len(CLASSES)), [len(names) for names in by_class])
    return Dataset(task, train, label_column(index, "clean"), test, test_labels)


def read_index(bundle: Bundle) -> Table:
    index = parse_csv(bundle.location / INDEX, bundle.read(INDEX))
    if len(index.rows) < 2 or not {"file", "clean"} <= set(index.rows[0].cells):
        raise InputError(f"{index.path} needs rows under the columns file and clean. {REFETCH}")
    return index


def label_column(index: Table, name: str) -> Ints:
    header, *rows = index.rows
    column = header.cells.index(name)
    for row in rows:
        if (label := row.cells[column]) not in CLASSES:
            raise index.fault(row, f"'{label}' is not a CIFAR-10 class. {suggest(label, CLASSES)}")
    return np.array([CLASSES.index(row.cells[column]) for row in rows], dtype=np.int64)


def _test_images(bundle: Bundle, label: str) -> list[str]:
    paths = map(PurePosixPath, bundle.names_in(f"test/{label}"))
    names = [str(path) for path in paths if path.suffix == ".jpg" and path.name[0] != "."]
    if not names:
        raise InputError(f"{bundle.location} has no images in test/{label}. Unpack it again.")
    return names
