"""Where data sets come from. To add one: a loader, and a line in `SOURCES`."""

from collections.abc import Callable
from pathlib import Path

from noisy_data.dataset import Dataset
from noisy_data.errors import unknown
from noisy_data.sources.digits import load_digits
from noisy_data.sources.mnist import load_fashion_mnist, load_mnist

SOURCES: dict[str, Callable[[Path | None], Dataset]] = {
    "digits": load_digits,
    "mnist": load_mnist,
    "fashion-mnist": load_fashion_mnist,
}


def load_dataset(name: str, source: Path | None = None) -> Dataset:
    if name not in SOURCES:
        raise unknown("data set", name, SOURCES)
    return SOURCES[name](source)
