"""SVHN's cropped digits, from its two MATLAB files. The "extra" file is not used."""

import io
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.datasets import source_files
from noisy_data.datasets.source_files import REFETCH, SourceFiles, checked_labels, open_source
from noisy_data.input_files import reading
from noisy_data.schema.task import Images, Ints, Task
from noisy_data.synthesis.dataset import Dataset

TRAIN, TEST = "train_32x32.mat", "test_32x32.mat"
TASK = Task(
    dataset="svhn",
    classes=tuple("0123456789"),
    shape=(32, 32, 3),
    mean=(0.4377, 0.4438, 0.4728),
    std=(0.1980, 0.2010, 0.1970),
)


def load_svhn(source: Path | None) -> Dataset:
    root = source or _download()
    if root.name in (TRAIN, TEST):
        root = root.parent
    files = open_source(root, [TRAIN], ["svhn", "SVHN"])
    return Dataset(TASK, *_read_split(files, TRAIN), *_read_split(files, TEST))


def _read_split(files: SourceFiles, name: str) -> tuple[Images, Ints]:
    from scipy.io import loadmat  # slow to import

    path = files.location / name
    with reading(path, REFETCH):
        fields = loadmat(io.BytesIO(files.read(name)), variable_names=["X", "y"])
    images = np.asarray(fields.get("X"))
    if images.dtype != np.uint8 or images.shape[:-1] != TASK.shape or not images.size:
        raise InputError(f"{path} has no array X of 32 x 32 x 3 x N bytes. {REFETCH}")
    labels = checked_labels(fields.get("y"), images.shape[-1], range(1, 11), path)
    return images.transpose(3, 0, 1, 2), labels % 10  # the files call the digit 0 "10"


def _download() -> Path:
    from torchvision.datasets import SVHN  # slow to import

    files = (SVHN.split_list[split] for split in ("train", "test"))
    return source_files.download("svhn", [([url], name, md5) for url, name, md5 in files])
