"""Images that stay on disk until a shard is written, so that memory stays flat."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from fedsift_base.errors import InputError, noting
from noisy_data.schema.task import Images, Ints, LazyImages

BATCH = 64
SMALLEST_THREADED_SIDE = 128  # below it, decoding is mostly Python and threads only contend
MAX_LISTED = 10

Shape = tuple[int, int, int]
Result = TypeVar("Result")


class UnreadableImageError(InputError):
    """One image is missing, or could not be decoded."""


@dataclass(frozen=True)
class DiskImages(LazyImages):
    """Some `rows` of a source. `find` fails as `read` does for a missing image, but quickly."""

    rows: Ints
    image_shape: Shape
    read: Callable[[int], Images]
    find: Callable[[int], None] = lambda row: None
    decoded_side: int = 0  # of the images, if `read` decodes them

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.rows), *self.image_shape

    def __getitem__(self, rows: Ints | slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def __iter__(self) -> Iterator[Images]:
        return map_images(self.read, self.rows, self.decoded_side)


def map_images(
    read: Callable[[int], Result], rows: Sequence[int] | Ints, side: int
) -> Iterator[Result]:
    """Read in order, in threads if the images are large, and never more than a batch ahead."""
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(rows), BATCH):
            batch = map(int, rows[start : start + BATCH])
            yield from pool.map(read, batch) if side >= SMALLEST_THREADED_SIDE else map(read, batch)


def check_images(splits: Sequence[DiskImages], dataset: str, *, decode: bool) -> None:
    """List the images that are missing and, with `decode`, those that are corrupt."""
    faults: list[str] = []
    for images in splits:
        for row in images.rows.tolist():
            with noting(faults):
                (images.read if decode else images.find)(row)
    if faults:
        heading = (
            f"{len(faults):,} image(s) of {dataset} cannot be used. Unpack or fetch them again."
        )
        more = [f"and {len(faults) - MAX_LISTED:,} more"] if len(faults) > MAX_LISTED else []
        raise InputError("\n  - ".join([heading, *faults[:MAX_LISTED], *more]), problems=faults)
