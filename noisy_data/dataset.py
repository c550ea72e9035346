"""A data set as it comes from its source, before partition and noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from noisy_data.columns import Column, Values
from noisy_data.image_files import LazyImages

Images = NDArray[np.uint8]
"""Samples x height x width x channels."""

Inputs = Images | LazyImages | Values
Ints = NDArray[np.int64]

IMAGES, TABLE = "images", "table"  # the data set's name, for a user's own files


class Task(BaseModel):
    """What a model must know about the data. It says nothing about any one sample."""

    model_config = ConfigDict(frozen=True)

    dataset: str
    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # height, width, channels
    mean: tuple[float, ...]  # for each channel, of pixels scaled to [0, 1]
    std: tuple[float, ...]
    # Left out of the JSON at their defaults, so that they do not change a checksum.
    columns: tuple[Column, ...] = Field((), exclude_if=lambda columns: not columns)
    fixed_classes: bool = Field(False, exclude_if=lambda fixed: not fixed)  # by `--classes`

    @classmethod
    def of_table(
        cls, classes: Sequence[str], columns: Sequence[Column], fixed_classes: bool = False
    ) -> Self:
        """A row's features reach a model as an image of one pixel, with a channel for each."""
        return cls(
            dataset=TABLE,
            classes=tuple(classes),
            shape=(1, 1, sum(column.width for column in columns)),
            mean=(0.0,),
            std=(1.0,),
            columns=tuple(columns),
            fixed_classes=fixed_classes,
        )


@dataclass(frozen=True)
class Origins:
    """Each sample's row in a user's source, and what the user calls it."""

    ids: Ints
    names: Sequence[str] | None


@dataclass(frozen=True)
class Dataset:
    task: Task
    train_inputs: Inputs
    train_labels: Ints
    test_inputs: Inputs
    test_labels: Ints
    real_labels: Mapping[str, Ints] = field(default_factory=dict)  # noisy sets, the default first
    has_truth: bool = True  # if not, `train_labels` are noisy too
    asym_block: int | None = None  # asymmetric noise stays within blocks of this many class ids
    balanced_subset: int | None = None  # a scene uses this many samples, evenly from each class
    origins: tuple[Origins, Origins] | None = None  # of a user's training and test samples
    groups: Sequence[str] | None = None  # each training sample's client, by a column's value
