"""The text files in which Clothing1M and WebVision list their classes and images."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from fedsift_base.errors import InputError
from noisy_data.datasets.source_files import REFETCH
from noisy_data.input_files import reading

MAX_LIST_BYTES = 256 * 2**20


def labelled_paths(path: Path, num_classes: int) -> Iterator[tuple[str, int]]:
    """Yield each line's path and class number."""
    labels = {str(label): label for label in range(num_classes)}
    for number, line in lines(path):
        fields = line.rsplit(maxsplit=1)
        if len(fields) != 2 or fields[1] not in labels:
            raise InputError(
                f"{path}, line {number}: expected a path and a label from 0 to {num_classes - 1}, "
                f"but got '{line[:200]}'. {REFETCH}"
            )
        yield fields[0], labels[fields[1]]


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold anything, with their numbers."""
    with reading(path, REFETCH), path.open(encoding="utf-8-sig") as file:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_LIST_BYTES >> 20} MiB. {REFETCH}")
        filled = ((number, line.strip()) for number, line in enumerate(file, 1) if line.strip())
        if not (first := next(filled, None)):
            raise InputError(f"{path} is empty. {REFETCH}")
        yield from chain([first], filled)
