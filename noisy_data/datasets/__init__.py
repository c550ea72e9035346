"""Where data sets come from. To add one: a loader, and a line in `SOURCES`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fedsift_base.errors import InputError, unknown
from noisy_data.datasets.cifar import CIFAR10, CIFAR100, load_cifar, load_cifar_n
from noisy_data.datasets.clothing1m import load_clothing1m
from noisy_data.datasets.mnist import FASHION_MNIST, MNIST, load_mnist
from noisy_data.datasets.svhn import load_svhn
from noisy_data.datasets.webvision import load_webvision
from noisy_data.synthesis.dataset import Dataset
from noisy_data.synthesis.digits import load_digits

SOURCES: dict[str, Callable[[Path | None], Dataset]] = {
    "digits": load_digits,
    "mnist": partial(load_mnist, MNIST, "MNIST"),
    "fashion-mnist": partial(load_mnist, FASHION_MNIST, "FashionMNIST"),
    "svhn": load_svhn,
    "cifar10": partial(load_cifar, CIFAR10),
    "cifar100": partial(load_cifar, CIFAR100),
    "cifar10n": partial(load_cifar_n, CIFAR10),
    "cifar100n": partial(load_cifar_n, CIFAR100),
    "clothing1m": load_clothing1m,
    "webvision": load_webvision,
}


class SourceError(InputError):
    """A data set could not be fetched or read, so no scene can be built from it."""


def load_dataset(name: str, source: Path | None = None) -> Dataset:
    if name not in SOURCES:
        raise unknown("data set", name, SOURCES)
    try:
        return SOURCES[name](source)
    except InputError as error:
        raise SourceError(str(error), problems=error.problems) from error
    except OSError as error:  # such as a folder that may not be searched
        raise SourceError(f"Cannot read the files of {name}: {error}. Check --source.") from error
