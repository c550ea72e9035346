"""Arrays in a .npz file: images or features, with their labels and ids. Nothing is unpickled."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.groups import Grouping, has_no_value
from noisy_data.importing.images.decoding import MAX_PIXELS, TOO_LARGE, Decoded, fit, larger_copy
from noisy_data.importing.images.loading import Target, load_images
from noisy_data.importing.listing import Faults, Listing, Loaded, quoted, some
from noisy_data.importing.options import ARRAY_FLAGS, IMAGE_FLAGS, ReadOptions
from noisy_data.importing.tabular.features import LARGEST
from noisy_data.importing.tabular.sheet import IN_MEMORY, MAX_COLUMNS
from noisy_data.importing.tabular.source import Wanted
from noisy_data.input_files import reading, reading_zip
from noisy_data.lazy_images import Shape, UnreadableImageError
from noisy_data.schema.columns import NUMBER, Column, describe_column
from noisy_data.schema.names import name_key, tidy
from noisy_data.vocabulary import positions_in

MAX_UNPACKED_BYTES = 2 * 2**30
INPUT_KEYS = ("x", "images", "features", "inputs", "data", "arr_0")
LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
ID_KEYS = ("ids", "id", "names", "files", "filenames")
CLASS_KEYS = ("classes", "class_names", "target_names")
COLUMN_KEYS = ("columns", "feature_names")
TRAIN, TEST = "train", "test"
CHANNEL_COUNTS = (1, 3, 4)


class Arrays:
    """Of `x_train` and `x_test` and their like, reads those of one `part`."""

    def __init__(self, path: Path, part: str = TRAIN) -> None:
        self.path, self._part = path, part
        with reading_zip(path, "an npz file", MAX_UNPACKED_BYTES), np.load(path) as arrays:
            self._keys = {key.casefold(): key for key in arrays.files}

    @property
    def has_test_part(self) -> bool:
        return any({f"{key}_{TEST}", f"{TEST}_{key}"} & self._keys.keys() for key in INPUT_KEYS)

    @property
    def is_test_part(self) -> bool:
        return self._part == TEST and self.has_test_part

    def get(self, usual: Sequence[str], shared: bool = False) -> NDArray[Any] | None:
        """Beside both parts, a bare name is the training part's, unless it is `shared`."""
        forms = [f"{{}}_{self._part}", f"{self._part}_{{}}"]
        training = (
            form.format(key) for form in ("{}", "{}_train", "train_{}") for key in INPUT_KEYS
        )
        has_both = self.has_test_part and not self._keys.keys().isdisjoint(training)
        if shared or self._part == TRAIN or not has_both:
            forms.append("{}")
        names = (form.format(name).casefold() for form in forms for name in usual)
        if (key := next((self._keys[name] for name in names if name in self._keys), None)) is None:
            return None
        fix = "Save it as numbers or text, as with .astype(str). Python objects could run code."
        with (
            reading(f"the array {quoted(key)} in {self.path}", fix),
            np.load(self.path, allow_pickle=False) as arrays,
        ):
            return np.asarray(arrays[key])

    def require(self, usual: Sequence[str], what: str) -> NDArray[Any]:
        if (array := self.get(usual)) is None:
            names = [f"{name}_{TEST}" for name in usual] if self.is_test_part else usual
            raise InputError(
                f"{self.path} has no array of {what}. Name it {some(names, 3)}. It has "
                f"{some(list(self._keys.values()), 20) or 'none'}."
            )
        return array

    def texts(self, array: NDArray[Any], what: str, size: int | None = None) -> list[str]:
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        if array.ndim != 1 or size not in (None, len(array)) or not array.itemsize:
            wanted = "a list" if size is None else f"a list of {size:,}"
            raise InputError(
                f"The {what} in {self.path} have the shape {array.shape}. Save them as {wanted}."
            )
        if array.dtype.kind == "S":
            return [value.decode(errors="replace") for value in array.tolist()]
        return ["" if value != value else str(value) for value in array]  # NaN is no value


def list_unlabelled_arrays(
    arrays: Arrays, options: ReadOptions, target: Target, like: Sequence[Column]
) -> Listing:
    inputs = arrays.require(INPUT_KEYS, "images or features")
    if inputs.dtype.kind not in "biuf" or inputs.ndim not in (2, 3, 4) or not inputs.size:
        raise InputError(
            f"The inputs in {arrays.path} are {inputs.dtype} of the shape {inputs.shape}. Save "
            "numbers: samples x features, or samples x height x width, with or without channels."
        )
    size = len(inputs)
    key = options.id_column
    may_lack = key is None or arrays.is_test_part
    ids = arrays.get([key] if key else ID_KEYS) if may_lack else arrays.require([key or ""], "ids")
    names = arrays.texts(np.arange(size) if ids is None else ids, "ids", size)
    faults = Faults(arrays.path, size, lambda row: f"index {row}", options.skip_bad)

    def load() -> Loaded:
        if inputs.ndim > 2:
            return _load_images(inputs, target, faults)
        options.allow_only(*ARRAY_FLAGS, source="an array of features")
        named, width = arrays.get(COLUMN_KEYS, shared=True), inputs.shape[1]
        columns = None if named is None else arrays.texts(named, "column names", width)
        return _load_features(inputs, columns, like, faults)

    return Listing(names, faults, load)


def list_arrays(
    arrays: Arrays,
    options: ReadOptions,
    target: Target,
    classes: Sequence[str],
    wanted: Wanted,
    like: Sequence[Column],
) -> Listing:
    options.allow_only(*ARRAY_FLAGS, *IMAGE_FLAGS, source=f"{arrays.path}, an npz file")
    listing = list_unlabelled_arrays(arrays, options, target, like)
    size = len(listing.names)
    given = arrays.require([options.label_column] if options.label_column else LABEL_KEYS, "labels")
    if given.ndim == 2 and given.shape[1] > 1 and _is_one_hot(given):
        given = given.argmax(axis=1)
    labels = arrays.texts(given, "labels", size)
    if (own := arrays.get(CLASS_KEYS, shared=True)) is not None:
        classes = arrays.texts(own, "class names")
    if given.dtype.kind in "iuf" and classes and not any(name.isdigit() for name in classes):
        log.info("The labels are read as positions among the class names, from 0.")
        named = {f"{n}{end}": name for n, name in enumerate(classes) for end in ("", ".0")}
        labels = [named.get(label, label) for label in labels]
    sites = None
    if wanted.site is not None:
        sites = arrays.texts(arrays.require([wanted.site], "clients"), "clients", size)
    grouping, key = Grouping("id", lambda: listing.names), options.group_column
    if key is not None and not (wanted.is_test and arrays.get([key]) is None):
        groups = arrays.texts(arrays.require([key], "groups"), "groups", size)
        for row in np.flatnonzero(list(map(has_no_value, groups))).tolist():
            listing.faults.add(row, f"no {quoted(key)} to group it by")
        grouping = Grouping(quoted(key), lambda: groups, is_asked_for=True)
    return replace(
        listing,
        labels=labels,
        sites=sites,
        groupings=[grouping],
        ids=None if grouping.is_asked_for and grouping.read() == listing.names else listing.names,
        repeat_advice="If samples with one id may differ, pass the ids as --group-column.",
    )


def _is_one_hot(labels: NDArray[Any]) -> bool:
    is_binary = labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all()
    return bool(is_binary and (labels.sum(axis=1) == 1).all())


def _load_images(images: NDArray[Any], target: Target, faults: Faults) -> Loaded:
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

    def read(row: int, shape: Shape) -> Decoded:
        if not np.isfinite(images[row]).all():
            raise UnreadableImageError("the image has a pixel that is NaN or infinite")
        image = Image.fromarray(np.rint(images[row] * scale).astype(np.uint8))
        photo = larger_copy(image, shape) if target.keeps_photos else b""
        return fit(image, shape, target.crop), photo

    size = images.shape[1], images.shape[2]
    return load_images(range(len(images)), lambda row: size, read, target, faults)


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


def _load_features(
    array: NDArray[Any], given: Sequence[str] | None, like: Sequence[Column], faults: Faults
) -> Loaded:
    width = array.shape[1]
    if width > MAX_COLUMNS or array.size > IN_MEMORY.cells:
        raise InputError(
            f"{faults.source} is over the limit of {MAX_COLUMNS:,} columns or "
            f"{IN_MEMORY.cells:,} cells for an array. Save it as Parquet, or use a part of it."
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
