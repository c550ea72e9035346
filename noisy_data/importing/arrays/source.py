"""Arrays in a .npz file: images or features, with their labels and ids. Nothing is unpickled."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsift_base.errors import InputError
from noisy_data.importing.archives import reading_archive
from noisy_data.importing.arrays.conversion import load_array_features, load_array_images
from noisy_data.importing.images.loading import Target
from noisy_data.importing.listing import Faults, Listing, Loaded, log, quoted, some
from noisy_data.importing.options import IMAGE_FLAGS, ReadOptions
from noisy_data.schema.columns import Column

MAX_UNPACKED_BYTES = 2 * 2**30
INPUT_KEYS = ("x", "images", "features", "inputs", "data", "arr_0")
LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
ID_KEYS = ("ids", "id", "names", "files", "filenames")
CLASS_KEYS = ("classes", "class_names", "target_names")
COLUMN_KEYS = ("columns", "feature_names")
TRAIN, TEST = "train", "test"


class Arrays:
    """Of `x_train` and `x_test` and their like, reads those of one `part`."""

    def __init__(self, path: Path, part: str = TRAIN) -> None:
        self.path, self._part = path, part
        with reading_archive(path, "an npz file", MAX_UNPACKED_BYTES), np.load(path) as arrays:
            self._keys = {key.casefold(): key for key in arrays.files}

    @property
    def has_test_part(self) -> bool:
        return any(
            f"{key}_{TEST}" in self._keys or f"{TEST}_{key}" in self._keys for key in INPUT_KEYS
        )

    def get(self, usual: Sequence[str]) -> NDArray[Any] | None:
        forms = (f"{{}}_{self._part}", f"{self._part}_{{}}", "{}")
        names = (form.format(name).casefold() for form in forms for name in usual)
        if (key := next((self._keys[name] for name in names if name in self._keys), None)) is None:
            return None
        with reading_archive(self.path, "an npz file", MAX_UNPACKED_BYTES):
            try:
                with np.load(self.path, allow_pickle=False) as arrays:
                    return np.asarray(arrays[key])
            except ValueError as error:
                if "pickle" not in str(error):
                    raise
                raise InputError(
                    f"The array {quoted(key)} in {self.path} holds Python objects, which could "
                    "run code. Save it as numbers or text, as with .astype(str)."
                ) from error

    def require(self, usual: Sequence[str], what: str) -> NDArray[Any]:
        if (array := self.get(usual)) is None:
            raise InputError(
                f"{self.path} has no array of {what}. Name it {some(usual, 3)}. It has "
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
    ids = arrays.get(ID_KEYS) if key is None else arrays.require([key], "ids")
    names = arrays.texts(np.arange(size) if ids is None else ids, "ids", size)
    faults = Faults(arrays.path, size, lambda row: f"index {row}", options.skip_bad)

    def load() -> Loaded:
        if inputs.ndim > 2:
            return load_array_images(inputs, target, faults)
        options.allow_only(
            "label_column", "id_column", "classes", "skip_bad", source="an array of features"
        )
        named, width = arrays.get(COLUMN_KEYS), inputs.shape[1]
        columns = None if named is None else arrays.texts(named, "column names", width)
        return load_array_features(inputs, columns, like, faults)

    return Listing(names, faults, load)


def list_arrays(
    arrays: Arrays,
    options: ReadOptions,
    target: Target,
    classes: Sequence[str],
    group: str | None,
    like: Sequence[Column],
) -> Listing:
    allowed = (*IMAGE_FLAGS, "label_column", "id_column", "classes", "skip_bad")
    options.allow_only(*allowed, source=f"{arrays.path}, an npz file")
    listing = list_unlabelled_arrays(arrays, options, target, like)
    size = len(listing.names)
    given = arrays.require([options.label_column] if options.label_column else LABEL_KEYS, "labels")
    if given.ndim == 2 and given.shape[1] > 1 and _is_one_hot(given):
        given = given.argmax(axis=1)
    labels = arrays.texts(given, "labels", size)
    if (own := arrays.get(CLASS_KEYS)) is not None:
        classes = arrays.texts(own, "class names")
    if given.dtype.kind in "iuf" and classes and not any(name.isdigit() for name in classes):
        log.info("The labels are read as positions among the class names, from 0.")
        named = {f"{n}{end}": name for n, name in enumerate(classes) for end in ("", ".0")}
        labels = [named.get(label, label) for label in labels]
    groups = None
    if group is not None:
        groups = arrays.texts(arrays.require([group], "clients"), "clients", size)
    return replace(listing, labels=labels, groups=groups)


def _is_one_hot(labels: NDArray[Any]) -> bool:
    is_binary = labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all()
    return bool(is_binary and (labels.sum(axis=1) == 1).all())
