"""From stored rows to what a model takes: samples x channels x height x width, normalised."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from noisy_data.schema.columns import Column, Encoder
from noisy_data.schema.task import Task
from noisy_learning.data.augment import Augmentation

SCORING_BATCH = {"cpu": 256, "cuda": 1024}
SCORING_PIXELS = 64 * 224 * 224


class Preprocessing:
    """Reads rows for a model of the run's `task`. A table's are stored under the `own` columns."""

    def __init__(
        self, own: Sequence[Column], task: Task, augmentation: Augmentation, device: torch.device
    ) -> None:
        self._augmentation = augmentation
        self._device = device
        self._encoder = Encoder(own, task.columns) if task.columns else None
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (task.mean, task.std))
        self._scale, self._shift = (1 / (255 * std)).to(device), (-mean / std).to(device)
        height, width, _ = task.shape
        fitting = max(1, SCORING_PIXELS // (height * width))
        self.scoring_batch = min(SCORING_BATCH.get(device.type, 256), fitting)

    def of_rows(self, rows: NDArray[Any], *, augment: bool = False) -> Tensor:
        if self._encoder:
            return torch.from_numpy(self._encoder(rows)[:, :, None, None]).to(self._device)
        pixels = torch.from_numpy(np.require(rows, requirements=("C", "W")))
        return self.of_pixels(pixels.to(self._device), augment=augment)

    def of_pixels(self, pixels: Tensor, *, augment: bool) -> Tensor:
        view = self._augmentation.for_training if augment else self._augmentation.for_testing
        return view(pixels).permute(0, 3, 1, 2).float().mul_(self._scale).add_(self._shift)
