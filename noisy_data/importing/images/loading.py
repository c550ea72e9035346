"""Decode each image once, into a nameless file, so that memory stays flat."""

import math
import os
import tempfile
import time
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.files import check_free_space, describe_write_failure
from noisy_data.datasets.image_files import BATCH, SMALLEST_THREADED_SIDE, UnreadableImageError
from noisy_data.importing.listing import Faults, Loaded, log
from noisy_data.schema.task import Images, Ints, LazyImages

DEFAULT_SIDE = 64
SIZES_SAMPLED = 500
SECONDS_BETWEEN_REPORTS = 0.5

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Target:
    """The shape to store, where it is not left to the images, and the disk to work on."""

    size: tuple[int, int] | None
    channels: int | None
    near: Path | None = None


@dataclass(frozen=True)
class Pictures:
    """A source's images, by row."""

    size_of: Callable[[int], tuple[int, int] | None]
    read: Callable[[int, Shape], Images]
    subject: Callable[[int], str] = lambda row: "the image"  # of a sentence about a fault


class _Spool:
    def __init__(self, folder: Path, shape: Shape) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - lives as long as we do
        self._shape, self._bytes = shape, math.prod(shape)
        weakref.finalize(self, self._file.raw.close)

    def write(self, row: int, image: Images) -> None:
        self._file.seek(row * self._bytes)
        self._file.write(image.tobytes())
        self._file.flush()

    def read(self, row: int) -> Images:
        self._file.seek(row * self._bytes)
        return np.frombuffer(self._file.read(self._bytes), np.uint8).reshape(self._shape)


@dataclass(frozen=True)
class SpooledImages(LazyImages):
    spool: _Spool
    rows: Ints
    each: Shape

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.rows), *self.each

    def __getitem__(self, rows: Ints | slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def __iter__(self) -> Iterator[Images]:
        for row in self.rows:
            yield np.ascontiguousarray(self.spool.read(int(row))[..., : self.each[2]])


def load_images(pictures: Pictures, rows: Sequence[int], target: Target, faults: Faults) -> Loaded:
    near = (target.near or Path(tempfile.gettempdir())).absolute()
    folder = next(folder for folder in (near, *near.parents) if folder.is_dir())
    with warnings.catch_warnings(action="ignore"):  # Pillow's, on odd metadata and large images
        sampled = rows[:: -(-len(rows) // SIZES_SAMPLED) or 1]
        sizes = Counter(size for row in sampled if (size := pictures.size_of(row)))
        usual = next((size for size, count in sizes.items() if 2 * count > sizes.total()), None)
        small = usual if usual and max(usual) <= DEFAULT_SIDE else None
        size = target.size or small or (DEFAULT_SIDE, DEFAULT_SIDE)
        shape = (*size, target.channels or 3)
        check_free_space(near, len(rows) * math.prod(shape) * (2 if target.near else 1))
        is_threaded = any(max(size) >= SMALLEST_THREADED_SIDE for size in sizes)
        # All others stay RGB, so that one coloured mark cannot set two clients' shapes apart.
        is_grey = target.channels is None and size == small
        try:
            spool = _Spool(folder, shape)
            for row, image in _decoded(pictures, rows, shape, is_threaded):
                if isinstance(image, str):
                    faults.add(row, f"{pictures.subject(row)} {image}")
                else:
                    spool.write(row, image)
                    is_grey = is_grey and (row in faults or bool((image == image[..., :1]).all()))
        except OSError as error:
            raise InputError(describe_write_failure(near, error)) from error
    return Loaded(SpooledImages(spool, faults.settle(), (*size, 1) if is_grey else shape))


def _decoded(
    pictures: Pictures, rows: Sequence[int], shape: Shape, is_threaded: bool
) -> Iterator[tuple[int, Images | str]]:
    def attempt(row: int) -> Images | str:
        try:
            return pictures.read(row, shape)
        except UnreadableImageError as error:
            return str(error)

    reported = time.monotonic()
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(rows), BATCH):
            batch = rows[start : start + BATCH]
            images = pool.map(attempt, batch) if is_threaded else map(attempt, batch)
            yield from zip(batch, images, strict=True)
            done = start + len(batch)
            if done == len(rows) or time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
                reported, progress = time.monotonic(), {"progress": (done, len(rows))}
                log.info("Read %s of %s images", f"{done:,}", f"{len(rows):,}", extra=progress)
