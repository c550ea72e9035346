"""From stored rows to what a model takes: samples x channels x height x width, normalised."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from noisy_data.schema.task import Task
from noisy_learning.data.augment import Augmentation

SCORING_BATCH = {"cpu": 256, "cuda": 1024}
SCORING_PIXELS = 64 * 224 * 224


class Preprocessing:
    """Reads rows that are stored under the task `own`, for a model of the run's `task`."""

    def __init__(
        self, own: Task, task: Task, augmentation: Augmentation, device: torch.device
    ) -> None:
        self._augmentation = augmentation
        self._device = device
        self._encode, self._is_image = task.input_type.encoder(own), task.input_type.is_image
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (task.mean, task.std))
        self._scale, self._shift = (1 / (255 * std)).to(device), (-mean / std).to(device)
        height, width, _ = task.shape
        fitting = max(1, SCORING_PIXELS // (height * width))
        self.scoring_batch = min(SCORING_BATCH.get(device.type, 256), fitting)

    def of_rows(self, rows: NDArray[Any], *, augment: bool = False) -> Tensor:
        encoded = np.require(self._encode(rows), requirements=("C", "W"))
        inputs = torch.from_numpy(encoded).to(self._device)
        if self._is_image:
            return self.of_pixels(inputs, augment=augment)
        return inputs[:, :, None, None]

    def of_pixels(self, pixels: Tensor, *, augment: bool) -> Tensor:
        view = self._augmentation.for_training if augment else self._augmentation.for_testing
        return view(pixels).permute(0, 3, 1, 2).float().mul_(self._scale).add_(self._shift)
