"""A data set as it comes from its source, before partition and noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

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
    train_inputs: Images
    train_labels: Ints
    test_inputs: Images
    test_labels: Ints
