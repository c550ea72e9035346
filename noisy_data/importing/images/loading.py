"""Decode each image once, into a temporary file, so that memory stays flat."""

import math
import tempfile
import threading
import time
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import Advanced, emit
from fedsift_base.files import check_free_space, describe_write_failure
from noisy_data.importing.images.decoding import Decoded
from noisy_data.importing.images.dicom_workers import stop_workers
from noisy_data.importing.listing import Faults, Loaded
from noisy_data.lazy_images import DiskImages, Shape, UnreadableImageError, map_images
from noisy_data.schema.task import Images, Ints
from noisy_data.storage.photos import Photos

DEFAULT_SIDE = 64
SIZES_SAMPLED = 500
SECONDS_BETWEEN_REPORTS = 0.5


@dataclass(frozen=True)
class Target:
    """The shape to store, where it is not left to the images, and the disk to work on."""

    size: tuple[int, int] | None
    channels: int | None
    near: Path | None = None
    crop: bool = False  # to the central square
    keeps_photos: bool = True  # larger copies, for a backbone


class _DiskCache:
    """Each row's pixels at a fixed place, and after them all the larger copies."""

    def __init__(self, folder: Path, shape: Shape, rows: int) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - lives as long as we do
        self._shape, self._bytes = shape, math.prod(shape)
        self._starts, self._sizes = np.zeros((2, rows), np.int64)
        self._end, self._lock = rows * self._bytes, threading.Lock()
        weakref.finalize(self, self._file.raw.close)

    def write(self, row: int, pixels: Images, photo: bytes) -> None:
        self._file.seek(row * self._bytes)
        self._file.write(pixels.tobytes())
        if photo:
            self._starts[row], self._sizes[row] = self._file.seek(self._end), len(photo)
            self._end += self._file.write(photo)
        self._file.flush()

    def pixels(self, channels: int, row: int) -> Images:
        image = np.frombuffer(self._read(row * self._bytes, self._bytes), np.uint8)
        return np.ascontiguousarray(image.reshape(self._shape)[..., :channels])

    def photos(self, rows: Ints) -> Photos | None:
        photos = Photos(self._read, self._starts, self._sizes)
        return photos.take(rows) if photos.nbytes else None

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


def load_images(
    rows: Sequence[int],
    size_of: Callable[[int], tuple[int, int] | None],
    read: Callable[[int, Shape], Decoded],
    target: Target,
    faults: Faults,
) -> Loaded:
    """Choose the stored shape and `read` each row at it. An `UnreadableImageError` is its fault."""
    near = (target.near or Path(tempfile.gettempdir())).absolute()
    folder = next(folder for folder in (near, *near.parents) if folder.is_dir())
    with warnings.catch_warnings(action="ignore"):  # Pillow's, on odd metadata and large images
        sampled = rows[:: -(-len(rows) // SIZES_SAMPLED) or 1]
        sizes = Counter(size for row in sampled if (size := size_of(row)))
        usual = next((size for size, count in sizes.items() if 2 * count > sizes.total()), None)
        small = usual if usual and max(usual) <= DEFAULT_SIDE else None
        size = target.size or small or (DEFAULT_SIDE, DEFAULT_SIDE)
        shape = (*size, target.channels or 3)
        check_free_space(near, len(rows) * math.prod(shape) * (2 if target.near else 1))
        # All others stay RGB, so that one coloured mark cannot set two clients' shapes apart.
        is_grey = target.channels is None and size == small

        def attempt(row: int) -> Decoded | str:
            try:
                return read(row, shape)
            except UnreadableImageError as error:
                return str(error)

        decoded = map_images(attempt, rows, max(map(max, sizes), default=0))
        try:
            cache = _DiskCache(folder, shape, max(rows, default=0) + 1)
            for row, image in zip(_with_progress(rows), decoded, strict=True):
                if isinstance(image, str):
                    faults.add(row, image)
                else:
                    pixels, photo = image
                    cache.write(row, pixels, photo)
                    is_grey = is_grey and (row in faults or bool((pixels == pixels[..., :1]).all()))
        except OSError as error:
            raise InputError(describe_write_failure(near, error)) from error
        finally:
            stop_workers()
    channels, good = 1 if is_grey else shape[2], faults.settle()
    images = DiskImages(good, (*size, channels), partial(cache.pixels, channels))
    return Loaded(images, photos=cache.photos(good))


def _with_progress(rows: Sequence[int]) -> Iterator[int]:
    reported, total = time.monotonic(), len(rows)
    for done, row in enumerate(rows, start=1):
        yield row
        if done == total or time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            emit(Advanced(text=f"Read {done:,} of {total:,} images", done=done, total=total))
