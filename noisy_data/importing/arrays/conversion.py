"""An array of numbers as a shard's images or features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedsift_base.errors import InputError
from noisy_data.datasets.image_files import UnreadableImageError
from noisy_data.importing.images.decoding import MAX_PIXELS, TOO_LARGE, fit
from noisy_data.importing.images.loading import Pictures, Shape, Target, load_images
from noisy_data.importing.listing import Faults, Loaded, quoted, some
from noisy_data.importing.tabular.features import LARGEST
from noisy_data.importing.tabular.sheet import MAX_CELLS, MAX_COLUMNS
from noisy_data.schema.columns import NUMBER, Column, describe_column
from noisy_data.schema.names import name_key, tidy
from noisy_data.schema.task import Images
from noisy_data.vocabulary import positions_in

CHANNEL_COUNTS = (1, 3, 4)


def load_array_images(images: NDArray[Any], target: Target, faults: Faults) -> Loaded:
    if images.ndim == 4 and images.shape[3] not in CHANNEL_COUNTS:
        if images.shape[1] not in CHANNEL_COUNTS:
            raise InputError(
                f"The images in {faults.source} have the shape {images.shape}. Save them as "
                "samples x height x width x channels, with 1, 3 or 4 channels."
            )
        images = images.transpose(0, 2, 3, 1)
    if images.shape[3:] == (1,):
        images = images[..., 0]
    if images.shape[1] * images.shape[2] > MAX_PIXELS:
        raise InputError(f"Each image in {faults.source} {TOO_LARGE}. Scale them down.")
    scale = 255 / _white(images, faults)

    def read(row: int, shape: Shape) -> Images:
        if not np.isfinite(images[row]).all():
            raise UnreadableImageError("has a pixel that is NaN or infinite")
        return fit(Image.fromarray(np.rint(images[row] * scale).astype(np.uint8)), shape)

    pictures = Pictures(size_of=lambda row: (images.shape[1], images.shape[2]), read=read)
    return load_images(pictures, range(len(images)), target, faults)


def _white(images: NDArray[Any], faults: Faults) -> int:
    if images.dtype.kind == "u" and images.itemsize <= 2:
        return int(np.iinfo(images.dtype).max)
    finite = np.isfinite(images)
    low, high = (float(pick(initial=0, where=finite)) for pick in (images.min, images.max))
    if low < 0 or high > 255:
        raise InputError(
            f"The pixels in {faults.source} run from {low:g} to {high:g}. Scale them to 0 to 1 "
            "or 0 to 255, or save them as uint16."
        )
    return 1 if high <= 1 else 255


def load_array_features(
    array: NDArray[Any], given: Sequence[str] | None, like: Sequence[Column], faults: Faults
) -> Loaded:
    width = array.shape[1]
    if width > MAX_COLUMNS or array.size > MAX_CELLS:
        raise InputError(
            f"{faults.source} is over the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells "
            "for a table. Use a part of it."
        )
    names = [f"x{n}" for n in range(width)] if given is None else list(map(tidy, given))
    if len(set(map(name_key, names)) - {""}) < width:
        raise InputError(f"A column name in {faults.source} is empty or repeated. Rename it.")
    if like:
        places = positions_in(names, [column.name for column in like])
        found = zip(like, places, strict=True)
        if lacking := [column.name for column, at in found if at < 0 or column.kind != NUMBER]:
            raise InputError(
                f"{faults.source} lacks {some(lacking)}, which the training data has. Name the "
                "columns in an array 'columns', or use a table, which can also hold categories."
            )
        if given is None and width != len(like):
            raise InputError(
                f"{faults.source} has {width:,} features, and the training data {len(like):,}. "
                "Check the file."
            )
        array, names = array[:, places], [column.name for column in like]
    values = array.astype(np.float64)
    for row, place in np.argwhere(np.abs(values) > LARGEST).tolist():
        faults.add(row, f"{values[row, place]:g} under {quoted(names[place])} is too large")
    values = values[faults.settle()]
    columns = (describe_column(name, values[:, n], None) for n, name in enumerate(names))
    return Loaded(values, tuple(columns))
