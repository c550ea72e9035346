"""The task: the classes, and the form of the inputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedsift_base.registry import look_up
from noisy_data.schema.columns import Column, Values
from noisy_data.schema.input_types import EMBEDDINGS, IMAGES, INPUT_TYPES, TABLE, TEXT

if TYPE_CHECKING:
    from noisy_data.schema.input_types.base import InputType

SAVED_CELLS = 2**21


class LazyImages(ABC):
    """Stands in for an array of images. `np.asarray` loads them all."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int, int]: ...

    @abstractmethod
    def __getitem__(self, rows: NDArray[np.int64] | slice) -> Self: ...

    @abstractmethod
    def __iter__(self) -> Iterator[NDArray[np.uint8]]: ...

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(list(self), dtype=dtype or np.uint8).reshape(self.shape)


class LazyValues(ABC):
    """Stands in for a table's `Values`. It takes rows, or rows and one column's position."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def __getitem__(self, key: Any) -> Any: ...

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.stack([self[:, place] for place in range(self.shape[1])], axis=1, dtype=dtype)


Images = NDArray[np.uint8]
"""Samples x height x width x channels."""

Texts = NDArray[np.object_]
Embeddings = NDArray[np.float32]

Inputs = Images | LazyImages | Values | LazyValues | Texts | Embeddings
Ints = NDArray[np.int64]


class Task(BaseModel):
    """What a model must know about the data. It says nothing about any one sample."""

    model_config = ConfigDict(frozen=True)

    dataset: str
    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # height, width, channels; for a vector: 1, 1, features
    mean: tuple[float, ...]  # for each channel, of pixels scaled to [0, 1]
    std: tuple[float, ...]
    # Left out of the JSON at their defaults, so that they do not change a checksum.
    columns: tuple[Column, ...] = Field((), exclude_if=lambda columns: not columns)
    fixed_classes: bool = Field(False, exclude_if=lambda fixed: not fixed)  # by `--classes`
    text_column: str = Field("", exclude_if=lambda name: not name)  # where `predict` looks

    @property
    def input_type(self) -> "InputType":
        """The kind of input. A user's own data set is named after it; published ones are images."""
        name = self.dataset if self.dataset in INPUT_TYPES else IMAGES
        return cast("InputType", look_up("input type", name, INPUT_TYPES)(self))

    def embedded(self, width: int) -> "Task":
        """The same classes, for a backbone's vectors of length 1 and this `width`."""
        return Task(
            dataset=EMBEDDINGS,
            classes=self.classes,
            shape=(1, 1, width),
            mean=(0.0,),
            std=(width**-0.5,),  # gives features the scale that SGD's defaults expect
            fixed_classes=self.fixed_classes,
        )

    @classmethod
    def of_text(cls, classes: Sequence[str], column: str, fixed_classes: bool = False) -> Self:
        """Its shape means nothing until it is `embedded`."""
        return cls(
            dataset=TEXT,
            classes=tuple(classes),
            shape=(1, 1, 1),
            mean=(0.0,),
            std=(1.0,),
            fixed_classes=fixed_classes,
            text_column=column,
        )

    @classmethod
    def of_table(
        cls, classes: Sequence[str], columns: Sequence[Column], fixed_classes: bool = False
    ) -> Self:
        return cls(
            dataset=TABLE,
            classes=tuple(classes),
            shape=(1, 1, sum(column.width for column in columns)),
            mean=(0.0,),
            std=(1.0,),
            columns=tuple(columns),
            fixed_classes=fixed_classes,
        )


def save_array(path: Path, array: NDArray[Any] | LazyImages | LazyValues) -> None:
    pieces: Iterator[NDArray[Any]]
    if isinstance(array, LazyImages):
        header = {"descr": "|u1", "fortran_order": False, "shape": array.shape}
        pieces = iter(array)
    elif isinstance(array, LazyValues):
        header = {"descr": np.dtype(float).str, "fortran_order": False, "shape": array.shape}
        step = SAVED_CELLS // array.shape[1] + 1
        pieces = (np.asarray(array[n : n + step]) for n in range(0, len(array), step))
    else:
        array = np.ascontiguousarray(array)
        header, pieces = dict(np.lib.format.header_data_from_array_1_0(array)), iter([array])
    # `np.save` reports a full disk without an error number; a plain write does.
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for piece in pieces:
            file.write(piece.data)
