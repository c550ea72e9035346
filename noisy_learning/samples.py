"""A shard as training sees it: batches of normalised inputs, given labels and indices."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from noisy_data.dataset import Task
from noisy_data.errors import InputError
from noisy_data.shard import Shard
from noisy_learning.augment import Augmentation

SCORING_BATCH = {"cpu": 256, "cuda": 1024}
SCORING_PIXELS = 64 * 224 * 224
RESIDENT_SHARE = 0.25  # of a GPU's free memory; a larger shard is read a batch at a time
UPLOAD_BYTES = 2**26


@dataclass(frozen=True)
class Batch:
    inputs: Tensor  # samples x channels x height x width, normalised
    labels: Tensor  # as given, so some may be wrong
    indices: Tensor  # positions in the shard

    def __len__(self) -> int:
        return len(self.labels)


class Samples:
    """One client's data on one device. `labels` are positions in the federation's classes."""

    def __init__(
        self, shard: Shard, task: Task, augmentation: Augmentation, device: torch.device
    ) -> None:
        self._shard = shard
        self._augmentation = augmentation
        self.device = device
        self.labels = torch.from_numpy(_class_positions(shard, task)[shard.labels]).to(device)
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (task.mean, task.std))
        self._scale, self._shift = (1 / (255 * std)).to(device), (-mean / std).to(device)
        self._resident = _upload(shard, device) if device.type != "cpu" else None
        height, width, _ = task.shape
        fitting = max(1, SCORING_PIXELS // (height * width))
        self._scoring_batch = min(SCORING_BATCH.get(device.type, 256), fitting)

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, indices: Tensor, *, augment: bool = True) -> Batch:
        """Return the samples at `indices`, which are on this device."""
        if self._resident is not None:
            pixels = self._resident[indices]
        else:
            rows = self._shard.inputs.take(indices.cpu().numpy(), axis=0)
            pixels = torch.from_numpy(rows).to(self.device)
        pixels = (self._augmentation.for_training if augment else self._augmentation.for_testing)(
            pixels
        )
        inputs = pixels.permute(0, 3, 1, 2).float().mul_(self._scale).add_(self._shift)
        return Batch(inputs, self.labels[indices], indices)

    @torch.no_grad()
    def logits(
        self, model: nn.Module, indices: Tensor | None = None, *, augment: bool = False
    ) -> Tensor:
        """Return the model's output in eval mode for every sample, or for those at `indices`."""
        if indices is None:
            indices = torch.arange(len(self), device=self.device)
        was_training = model.training
        model.eval()
        parts = indices.split(self._scoring_batch)
        outputs = [model(self.batch(part, augment=augment).inputs) for part in parts]
        model.train(was_training)
        return torch.cat(outputs)

    def score(self, model: nn.Module, workers: int = 1) -> tuple[float, float]:
        """Return accuracy and mean cross-entropy against the given labels."""
        if workers > 1 and self.device.type == "cpu":
            # Threads take the same batches as one would, so the result has the same bits.
            batches = torch.arange(len(self)).split(self._scoring_batch)
            with ThreadPoolExecutor(workers) as pool:
                logits = torch.cat(list(pool.map(partial(self.logits, model.eval()), batches)))
        else:
            logits = self.logits(model)
        right = int((logits.argmax(1) == self.labels).sum())
        return right / len(self), float(nn.functional.cross_entropy(logits, self.labels))


def _class_positions(shard: Shard, task: Task) -> np.ndarray:
    positions = {name: position for position, name in enumerate(task.classes)}
    own = shard.manifest.task.classes
    if strange := [name for name in own if name not in positions]:
        raise InputError(f"{shard.manifest.name} has classes that the run has not: {strange}.")
    return np.array([positions[name] for name in own], dtype=np.int64)


def _upload(shard: Shard, device: torch.device) -> Tensor | None:
    inputs = shard.inputs
    if (
        device.type == "cuda"
        and inputs.nbytes > RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
    ):
        return None
    resident = torch.empty(inputs.shape, dtype=torch.uint8, device=device)
    rows = max(1, UPLOAD_BYTES // inputs[0].nbytes)
    for start in range(0, len(inputs), rows):
        resident[start : start + rows] = torch.from_numpy(inputs[start : start + rows].copy())
    return resident
