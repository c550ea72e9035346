"""A data set as it comes from its source, before partition and noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from noisy_data.image_files import ImageFiles

Images = NDArray[np.uint8]
"""Samples x height x width x channels."""

Ints = NDArray[np.int64]


class Task(BaseModel):
    """What a model must know about the data. It says nothing about any one sample."""

    model_config = ConfigDict(frozen=True)

    dataset: str
    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # height, width, channels
    mean: tuple[float, ...]  # for each channel, of pixels scaled to [0, 1]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Dataset:
    task: Task
    train_inputs: Images | ImageFiles
    train_labels: Ints
    test_inputs: Images | ImageFiles
    test_labels: Ints
    real_labels: Mapping[str, Ints] = field(default_factory=dict)  # noisy sets, the default first
    has_truth: bool = True  # if not, `train_labels` are noisy too
    asym_block: int | None = None  # asymmetric noise stays within blocks of this many class ids
    balanced_subset: int | None = None  # a scene uses this many samples, evenly from each class
