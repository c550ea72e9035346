"""SVHN's cropped digits, from its two MATLAB files. The "extra" file is not used."""

import io
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.datasets.download import download
from noisy_data.datasets.labels import checked_labels
from noisy_data.datasets.source_files import REFETCH, Bundle, open_bundle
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
    bundle = open_bundle(root, [TRAIN], ["svhn", "SVHN"])
    return Dataset(TASK, *_read_split(bundle, TRAIN), *_read_split(bundle, TEST))


def _read_split(bundle: Bundle, name: str) -> tuple[Images, Ints]:
    from scipy.io import loadmat  # type: ignore[import-untyped,unused-ignore]

    path, content = bundle.location / name, bundle.read(name)
    try:
        fields = loadmat(io.BytesIO(content), variable_names=["X", "y"])
    except Exception as error:  # a damaged file can raise anything
        raise InputError(f"Cannot read {path}: {error}. {REFETCH}") from error
    images = np.asarray(fields.get("X"))
    if images.dtype != np.uint8 or images.shape[:-1] != TASK.shape or not images.size:
        raise InputError(f"{path} has no array X of 32 x 32 x 3 x N bytes. {REFETCH}")
    labels = checked_labels(fields.get("y"), images.shape[-1], range(1, 11), path)
    return images.transpose(3, 0, 1, 2), labels % 10  # the files call the digit 0 "10"


def _download() -> Path:
    from torchvision.datasets import SVHN  # slow to import

    files = (SVHN.split_list[split] for split in ("train", "test"))
    return download("svhn", "svhn", [([url], name, md5) for url, name, md5 in files])
