"""MNIST and Fashion-MNIST, from their four IDX files."""

from dataclasses import dataclass
from pathlib import Path

from fedsift_base.errors import InputError
from noisy_data.datasets.download import download
from noisy_data.datasets.idx import read_idx
from noisy_data.datasets.labels import checked_labels
from noisy_data.schema.task import Images, Ints, Task
from noisy_data.synthesis.dataset import Dataset


@dataclass(frozen=True)
class _Family:
    name: str
    torchvision_name: str
    classes: tuple[str, ...]
    mean: float
    std: float


_GARMENTS = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
_MNIST = _Family("mnist", "MNIST", tuple("0123456789"), 0.1307, 0.3081)
_FASHION = _Family("fashion-mnist", "FashionMNIST", tuple(_GARMENTS.split(",")), 0.2860, 0.3530)


def load_mnist(source: Path | None) -> Dataset:
    return _load(_MNIST, source)


def load_fashion_mnist(source: Path | None) -> Dataset:
    return _load(_FASHION, source)


def _load(family: _Family, source: Path | None) -> Dataset:
    root = _download(family) if source is None else source
    if not root.is_dir():
        raise InputError(f"--source {root} is not a folder. Give the folder of the four IDX files.")
    folders = [root, root / "raw", root / family.torchvision_name / "raw"]
    train_inputs, train_labels = _read_split(family, folders, "train")
    test_inputs, test_labels = _read_split(family, folders, "t10k")
    if train_inputs.shape[1:] != test_inputs.shape[1:]:
        raise InputError(
            f"The training images in {root} are {train_inputs.shape[1:3]} pixels and the test "
            f"images {test_inputs.shape[1:3]}. They must come from the same data set."
        )
    task = Task(
        dataset=family.name,
        classes=family.classes,
        shape=train_inputs.shape[1:],
        mean=(family.mean,),
        std=(family.std,),
    )
    return Dataset(task, train_inputs, train_labels, test_inputs, test_labels)


def _read_split(family: _Family, folders: list[Path], split: str) -> tuple[Images, Ints]:
    images_path = _find(folders, f"{split}-images", "idx3-ubyte")
    labels_path = _find(folders, f"{split}-labels", "idx1-ubyte")
    images, labels = read_idx(images_path, 3), read_idx(labels_path, 1)
    allowed = range(len(family.classes))
    return images[..., None], checked_labels(labels, len(images), allowed, labels_path)


def _find(folders: list[Path], stem: str, ending: str) -> Path:
    # Some unpackers write a dot before the ending.
    names = [f"{stem}{joint}{ending}{zipped}" for joint in "-." for zipped in ("", ".gz")]
    for path in (folder / name for folder in folders for name in names):
        if path.is_file():
            return path
    raise InputError(f"{folders[0]} has no {names[0]} or {names[1]}. Check --source.")


def _download(family: _Family) -> Path:
    from torchvision import datasets  # slow to import

    remote = getattr(datasets, family.torchvision_name)
    files = [([url + name for url in remote.mirrors], name, md5) for name, md5 in remote.resources]
    return download(family.name, family.name, files)
