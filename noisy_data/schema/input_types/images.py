"""Images, stored as uint8 samples x height x width x channels."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.schema.input_types import IMAGES
from noisy_data.schema.input_types.base import InputType, Jpeg, Moments, pooled_moments
from noisy_data.schema.task import Inputs, Task

BLOCK_BYTES = 2**19
LEVELS = np.arange(256) / 255
DARK = 16  # 12-bit values in a 16-bit file end here
USUAL_MEAN, USUAL_STD = 0.5, 0.25


class ImageInput(InputType):
    name = noun = IMAGES
    is_image = takes_backbone = True
    reader = "noisy_data.importing.unlabelled:list_images"

    def stored_bytes(self, inputs: Inputs) -> int:
        return len(inputs) * math.prod(self.task.shape)

    def originals(self, inputs: Inputs, jpeg: Jpeg | None = None) -> Sequence[Image.Image]:
        return _Originals(inputs, jpeg)

    def measured(self, inputs: Inputs) -> Task:
        channels = self.task.shape[2]
        counts = np.zeros((channels, len(LEVELS)), np.int64)
        step = max(1, BLOCK_BYTES // math.prod(self.task.shape))
        for start in range(0, len(inputs), step):
            block = np.asarray(inputs[start : start + step], np.uint8)
            for channel in range(channels):
                counts[channel] += np.bincount(block[..., channel].ravel(), minlength=len(LEVELS))
        if not counts[:, DARK + 1 :].any():
            log.warning(
                "Every image is nearly black. If they hold few bits in a wider format, such as 12 "
                "in 16, scale them to its full range first."
            )
        shares = counts / counts.sum(axis=1, keepdims=True)
        mean = shares @ LEVELS
        std = np.sqrt((shares * (LEVELS - mean[:, None]) ** 2).sum(axis=1))
        std = np.maximum(std, LEVELS[1])  # a channel of one value must not divide by zero
        return self._normalised_by(mean.round(4).tolist(), std.round(4).tolist())

    def describe(self) -> str:
        height, width, channels = self.task.shape
        colours = {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")
        return f"{colours} images, {width} wide and {height} high"

    def pooled(self, tasks: Sequence[Task], sizes: Sequence[int]) -> Task:
        mean, std = pooled_moments([t.mean for t in tasks], [t.std for t in tasks], sizes)
        return self._normalised_by(mean.tolist(), std.tolist())

    def blank(self, *, strictly: bool = False) -> Task:
        if self.task.dataset != IMAGES:  # a published data set's statistics are public
            return self.task
        channels = self.task.shape[2]
        return self._normalised_by([USUAL_MEAN] * channels, [USUAL_STD] * channels)

    def statistics(self, own: Task, size: int) -> list[Moments]:
        moments = [Moments(size, *each) for each in zip(own.mean, own.std, strict=True)]
        return moments if self.task.dataset == IMAGES else []

    def with_statistics(self, pooled: Sequence[Moments]) -> Task:
        return self._normalised_by([each.mean for each in pooled], [each.std for each in pooled])

    def preview(self, original: Image.Image) -> Image.Image:
        return original

    def from_array(self, array: ArrayLike) -> Inputs:
        array = np.asarray(array)
        array = array[..., None] if array.ndim == 3 else array
        if array.shape[1:] != self.task.shape or array.dtype != np.uint8:
            wanted = f"uint8 images, samples x {' x '.join(map(str, self.task.shape))}"
            raise InputError(f"The model takes {wanted}, not {array.dtype} of shape {array.shape}.")
        return array

    def _normalised_by(self, mean: list[float], std: list[float]) -> Task:
        return self.task.model_copy(update={"mean": tuple(mean), "std": tuple(std)})


@dataclass(frozen=True, eq=False)
class _Originals(Sequence[Image.Image]):
    """RGB images, each decoded when it is asked for."""

    inputs: Inputs
    jpeg: Jpeg | None

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[each] for each in row]
        if self.jpeg and (content := self.jpeg(row)):
            return Image.open(io.BytesIO(content), formats=["JPEG"]).convert("RGB")
        (pixels,) = self.inputs[row : row + 1]
        return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[:, :, 0]).convert("RGB")
