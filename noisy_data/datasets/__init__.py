"""Where data sets come from. To add one: a loader, and a line in `SOURCES`."""

from collections.abc import Callable
from pathlib import Path

from fedsift_base.errors import InputError, unknown
from noisy_data.datasets.cifar import load_cifar10, load_cifar100
from noisy_data.datasets.cifar_n import load_cifar10n, load_cifar100n
from noisy_data.datasets.clothing1m import load_clothing1m
from noisy_data.datasets.mnist import load_fashion_mnist, load_mnist
from noisy_data.datasets.svhn import load_svhn
from noisy_data.synthesis.dataset import Dataset
from noisy_data.synthesis.digits import load_digits

SOURCES: dict[str, Callable[[Path | None], Dataset]] = {
    "digits": load_digits,
    "mnist": load_mnist,
    "fashion-mnist": load_fashion_mnist,
    "svhn": load_svhn,
    "cifar10": load_cifar10,
    "cifar100": load_cifar100,
    "cifar10n": load_cifar10n,
    "cifar100n": load_cifar100n,
    "clothing1m": load_clothing1m,
}


def load_dataset(name: str, source: Path | None = None) -> Dataset:
    if name not in SOURCES:
        raise unknown("data set", name, SOURCES)
    try:
        return SOURCES[name](source)
    except OSError as error:  # such as a folder that may not be searched
        raise InputError(f"Cannot read the files of {name}: {error}. Check --source.") from error
