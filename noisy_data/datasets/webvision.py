"""Mini WebVision: what Google's image search found for 50 classes. Only its test set is clean."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.datasets.lists import labelled_paths, lines
from noisy_data.datasets.source_files import REFETCH, SourceFiles, open_source
from noisy_data.lazy_images import DiskImages
from noisy_data.schema.task import Ints, Task
from noisy_data.synthesis.dataset import Dataset

SYNSETS = "info/synsets.txt"
TRAIN_LIST, TEST_LIST = "info/train_filelist_google.txt", "info/val_filelist.txt"
TEST_FOLDER = "val_images_256/"
USUAL_NAMES = ("webvision", "WebVision")
CLASSES = 50
SIDE = 320


def load_webvision(source: Path | None) -> Dataset:
    if source is None or source.is_file():
        raise InputError(
            "webvision is read from a folder. Get WebVision 1.0's resized images from its authors "
            "(Li et al., 2017), unpack them so that one folder holds info/, google/ and "
            f"{TEST_FOLDER}, and pass it as --source."
        )
    files = open_source(source, [TRAIN_LIST], USUAL_NAMES)
    synsets = list(_class_names(files.location / SYNSETS))
    task = Task(
        dataset="webvision",
        classes=tuple(synsets[:CLASSES]),
        shape=(SIDE, SIDE, 3),
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    )
    train_inputs, train_labels = _read_split(files, TRAIN_LIST, "", len(synsets))
    return Dataset(
        task,
        train_inputs,
        train_labels,
        *_read_split(files, TEST_LIST, TEST_FOLDER, len(synsets)),
        real_labels={"noisy": train_labels},
        has_truth=False,
    )


def _class_names(path: Path) -> Iterator[str]:
    """A line is an id and its synonyms. The id stays, as two classes may share a word."""
    for number, line in lines(path):
        if not (found := re.match(r"n\d{8}\s[^,;\t]*", line)):  # it would shift every later name
            raise InputError(
                f"{path}, line {number}: expected a WordNet id such as n01440764 and its words, "
                f"but got '{line[:200]}'. {REFETCH}"
            )
        yield " ".join(found.group().split())


def _read_split(files: SourceFiles, name: str, folder: str, listed: int) -> tuple[DiskImages, Ints]:
    path = files.location / name
    kept = [pair for pair in labelled_paths(path, listed) if pair[1] < CLASSES]
    if not kept:
        raise InputError(f"{path} lists no image of the first {CLASSES} classes. {REFETCH}")
    labels = np.array([label for _, label in kept], dtype=np.int64)
    return files.images([folder + image for image, _ in kept], SIDE), labels
