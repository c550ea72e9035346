"""A backbone's vectors, float32 samples x features, in the place of images or text."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedsift_base.errors import InputError
from noisy_data.schema.input_types import EMBEDDINGS
from noisy_data.schema.input_types.base import Encode, InputType
from noisy_data.schema.task import Inputs, Task


class EmbeddingInput(InputType):
    name = noun = EMBEDDINGS

    def describe(self) -> str:
        return f"embeddings of {self.task.shape[2]} numbers"

    def encoder(self, own: Task) -> Encode:
        return lambda rows: np.divide(rows, self.task.std[0], dtype=np.float32)

    def preview(self, original: Any) -> list[str]:
        return []  # a reviewer is shown the image or text that was embedded

    def from_array(self, array: ArrayLike) -> Inputs:
        array = np.asarray(array)
        if array.shape[1:] != self.task.shape[2:] or array.dtype.kind != "f":
            raise InputError(
                f"The model takes {self.describe()}, not {array.dtype} of shape {array.shape}."
            )
        return array
