"""Images that stay in their files until they are needed."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedsift_base.errors import InputError
from noisy_data.schema.task import LazyImages

# Pillow picks a decoder by content, and some of its others start outside programs.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")
BATCH = 64
SMALLEST_THREADED_SIDE = 128  # below it, decoding is mostly Python and threads only contend
MAX_LISTED = 10


class UnreadableImageError(InputError):
    """One image could not be decoded."""


@dataclass(frozen=True)
class ImageFiles(LazyImages):
    """A published data set's files, as square RGB images."""

    location: Path
    names: Sequence[str]
    side: int
    has: Callable[[str], bool]
    read: Callable[[str], bytes]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.names), self.side, self.side, 3

    def __getitem__(self, rows: NDArray[np.int64] | slice) -> Self:
        names = self.names[rows] if isinstance(rows, slice) else [self.names[row] for row in rows]
        return replace(self, names=names)

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        if self.side < SMALLEST_THREADED_SIDE:
            yield from map(self.decode, self.names)
            return
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for start in range(0, len(self), BATCH):
                yield from pool.map(self.decode, self.names[start : start + BATCH])

    def decode(self, name: str) -> NDArray[np.uint8]:
        """Scale the short side to `side` and keep the central square."""
        from PIL import Image, UnidentifiedImageError

        try:
            with Image.open(io.BytesIO(self.read(name)), formats=FORMATS) as stored:
                image = stored.convert("RGB")
        except UnidentifiedImageError as error:
            raise UnreadableImageError(f"{name}: not an image") from error
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise UnreadableImageError(f"{name}: {error}") from error
        left, right = self._central_span(image.width, min(image.size))
        top, bottom = self._central_span(image.height, min(image.size))
        box = (left, top, right, bottom)
        return np.asarray(image.resize((self.side, self.side), Image.Resampling.BILINEAR, box))

    def _central_span(self, length: int, shortest: int) -> tuple[float, float]:
        # Rounded as torchvision's Resize and CenterCrop round.
        scaled = self.side * length // shortest
        start = round((scaled - self.side) / 2)
        return start * length / scaled, (start + self.side) * length / scaled


def check_images(groups: list[ImageFiles], *, decode: bool) -> None:
    """List the images that are missing and, with `decode`, those that are corrupt."""
    faults = [
        fault
        for images in groups
        for name in images.names
        if (fault := _fault(images, name, decode))
    ]
    if faults:
        heading = (
            f"{len(faults):,} image(s) in {groups[0].location} cannot be used. "
            "Unpack or fetch them again."
        )
        more = [f"and {len(faults) - MAX_LISTED:,} more"] if len(faults) > MAX_LISTED else []
        raise InputError("\n  - ".join([heading, *faults[:MAX_LISTED], *more]))


def _fault(images: ImageFiles, name: str, decode: bool) -> str | None:
    try:
        if not images.has(name):
            return f"{name}: missing"
        if decode:
            images.decode(name)
    except UnreadableImageError as error:
        return str(error)
    except OSError as error:
        return f"{name}: {error.strerror}"
    return None
