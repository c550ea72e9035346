"""MNIST and Fashion-MNIST, from their four IDX files, gzipped or not."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.datasets.source_files import MAX_SOURCE_BYTES, REFETCH, checked_labels, download
from noisy_data.input_files import reading
from noisy_data.schema.task import Images, Ints, Task
from noisy_data.synthesis.dataset import Dataset

GZIP_MAGIC = b"\x1f\x8b"
UNSIGNED_BYTE = 0x08


GARMENTS = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
MNIST = Task(
    dataset="mnist", classes=tuple("0123456789"), shape=(28, 28, 1), mean=(0.1307,), std=(0.3081,)
)
FASHION_MNIST = Task(
    dataset="fashion-mnist",
    classes=tuple(GARMENTS.split(",")),
    shape=(28, 28, 1),
    mean=(0.2860,),
    std=(0.3530,),
)


def load_mnist(task: Task, torchvision_name: str, source: Path | None) -> Dataset:
    root = source or _download(task.dataset, torchvision_name)
    if not root.is_dir():
        raise InputError(f"--source {root} is not a folder. Give the folder of the four IDX files.")
    folders = [root, root / "raw", root / torchvision_name / "raw"]
    train_inputs, train_labels = _read_split(folders, "train")
    test_inputs, test_labels = _read_split(folders, "t10k")
    if train_inputs.shape[1:] != test_inputs.shape[1:]:
        raise InputError(
            f"The training images in {root} are {train_inputs.shape[1:3]} pixels and the test "
            f"images {test_inputs.shape[1:3]}. They must come from the same data set."
        )
    task = task.model_copy(update={"shape": train_inputs.shape[1:]})
    return Dataset(task, train_inputs, train_labels, test_inputs, test_labels)


def _read_split(folders: list[Path], split: str) -> tuple[Images, Ints]:
    images_path = _find(folders, f"{split}-images", "idx3-ubyte")
    labels_path = _find(folders, f"{split}-labels", "idx1-ubyte")
    images, labels = _read_idx(images_path, 3), _read_idx(labels_path, 1)
    return images[..., None], checked_labels(labels, len(images), range(10), labels_path)


def _find(folders: list[Path], stem: str, ending: str) -> Path:
    # Some unpackers write a dot before the ending.
    names = [f"{stem}{joint}{ending}{zipped}" for joint in "-." for zipped in ("", ".gz")]
    for path in (folder / name for folder in folders for name in names):
        if path.is_file():
            return path
    raise InputError(f"{folders[0]} has no {names[0]} or {names[1]}. Check --source.")


def _download(dataset: str, torchvision_name: str) -> Path:
    from torchvision import datasets  # slow to import

    remote = getattr(datasets, torchvision_name)
    files = [([url + name for url in remote.mirrors], name, md5) for name, md5 in remote.resources]
    return download(dataset, files)


def _read_idx(path: Path, dimensions: int) -> Images:
    with reading(path, REFETCH), path.open("rb") as stored:
        # Browsers unpack downloads and keep the name, so the content decides.
        is_zipped = stored.peek().startswith(GZIP_MAGIC)
        with gzip.open(stored) if is_zipped else stored as file:
            shape = _parse_header(path, file.read(4 + 4 * dimensions), dimensions)
            size = math.prod(shape)
            content = file.read(size + 1)
    if len(content) != size:
        fault = "is cut short" if len(content) < size else "is longer than its header says"
        raise InputError(f"{path} {fault}: expected {size:,} bytes of data. {REFETCH}")
    return np.frombuffer(content, dtype=np.uint8).reshape(shape)


def _parse_header(path: Path, header: bytes, dimensions: int) -> tuple[int, ...]:
    if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, UNSIGNED_BYTE, dimensions]):
        raise InputError(f"{path} is not an IDX file of bytes with {dimensions} dim(s). {REFETCH}")
    shape: tuple[int, ...] = struct.unpack(f">{dimensions}I", header[4:])
    if math.prod(shape) > MAX_SOURCE_BYTES:
        raise InputError(
            f"{path} declares {math.prod(shape):,} bytes, over the limit of "
            f"{MAX_SOURCE_BYTES // 2**30} GiB for an IDX file."
        )
    if 0 in shape:
        raise InputError(f"{path} holds no data. {REFETCH}")
    return shape
