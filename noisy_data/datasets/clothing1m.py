"""Clothing1M: shop photos, labelled from the text around them. Only its test set is clean."""

from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.datasets.lists import labelled_paths, lines
from noisy_data.datasets.source_files import SourceFiles, open_source
from noisy_data.lazy_images import DiskImages
from noisy_data.schema.task import Ints, Task
from noisy_data.synthesis.dataset import Dataset

CLASS_NAMES = "category_names_eng.txt"
TRAIN_KEYS, TRAIN_LABELS = "noisy_train_key_list.txt", "noisy_label_kv.txt"
TEST_KEYS, TEST_LABELS = "clean_test_key_list.txt", "clean_label_kv.txt"
USUAL_NAMES = ("clothing1m", "clothing1M", "Clothing1M")
SUBSET = 64_000
SIDE = 256


def load_clothing1m(source: Path | None) -> Dataset:
    if source is None or source.is_file():
        raise InputError(
            "clothing1m is read from a folder. Its authors (Xiao et al., 2015) give it out on "
            f"request. Unpack their archives so that one folder holds {TRAIN_KEYS}, the other "
            "lists and images/0 to images/9, and pass it as --source."
        )
    files = open_source(source, [TRAIN_KEYS], USUAL_NAMES)
    classes = tuple(line for _, line in lines(files.location / CLASS_NAMES))
    task = Task(
        dataset="clothing1m",
        classes=classes,
        shape=(SIDE, SIDE, 3),
        mean=(0.6959, 0.6537, 0.6371),
        std=(0.3113, 0.3192, 0.3214),
    )
    train_inputs, train_labels = _read_split(files, TRAIN_KEYS, TRAIN_LABELS, len(classes))
    return Dataset(
        task,
        train_inputs,
        train_labels,
        *_read_split(files, TEST_KEYS, TEST_LABELS, len(classes)),
        real_labels={"noisy": train_labels},
        has_truth=False,
        balanced_subset=SUBSET,
    )


def _read_split(
    files: SourceFiles, keys_file: str, labels_file: str, num_classes: int
) -> tuple[DiskImages, Ints]:
    label_of = dict(labelled_paths(files.location / labels_file, num_classes))
    path, names = files.location / keys_file, []
    for number, name in lines(path):
        if name not in label_of:
            raise InputError(
                f"{path}, line {number}: {labels_file} has no label for {name}. Fetch both again."
            )
        names.append(name)
    labels = np.fromiter(map(label_of.__getitem__, names), dtype=np.int64)
    return files.images(names, SIDE), labels
