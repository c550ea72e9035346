"""Larger copies of a shard's images, which a backbone and a reviewer see instead of its pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from noisy_data.schema.task import Ints, save_array

PHOTOS, PHOTO_SIZES = "photos.bin", "photo-sizes.npy"


@dataclass(frozen=True)
class Photos:
    """JPEG files that lie end to end in one file. A sample without a copy has no bytes."""

    read: Callable[[int, int], bytes]  # from a start and a size
    starts: Ints
    sizes: Ints

    @classmethod
    def open(cls, folder: Path) -> Self:
        sizes = np.load(folder / PHOTO_SIZES)
        return cls(partial(_read, folder / PHOTOS), np.cumsum(sizes) - sizes, sizes)

    @property
    def nbytes(self) -> int:
        return int(self.sizes.sum())

    def jpeg(self, row: int) -> bytes:
        return self.read(int(self.starts[row]), int(self.sizes[row]))

    def take(self, rows: Ints) -> Self:
        return replace(self, starts=self.starts[rows], sizes=self.sizes[rows])

    def save(self, folder: Path) -> None:
        with (folder / PHOTOS).open("wb") as file:
            file.writelines(map(self.jpeg, range(len(self.sizes))))
        save_array(folder / PHOTO_SIZES, self.sizes)


def _read(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)
