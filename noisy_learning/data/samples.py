"""A shard as training sees it: batches of normalised inputs, given labels and indices."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedsift_base.errors import raise_all
from noisy_data.schema.agreement import class_positions, differences
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.shard import Shard
from noisy_learning.data.augment import Augmentation
from noisy_learning.data.preprocessing import Preprocessing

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
        self.device = device
        own = shard.manifest.task
        raise_all([f"{shard.manifest.name} {problem}." for problem in differences(own, task)])
        self.labels = torch.from_numpy(class_positions(own, task)[shard.labels]).to(device)
        self._preprocessing = Preprocessing(own, task, augmentation, device)
        is_uploaded = device.type != "cpu" and task.input_type.is_image
        self._resident = _upload(shard, device) if is_uploaded else None
        self._scoring_batch = self._preprocessing.scoring_batch
        self.is_augmented = task.input_type.is_image and augmentation != Augmentation()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def groups(self) -> Ints | None:
        """Each sample's patient or other group, if the shard has any."""
        return self._shard.groups

    def batch(self, indices: Tensor, *, augment: bool = True) -> Batch:
        """Return the samples at `indices`, which are on this device."""
        if self._resident is not None:
            inputs = self._preprocessing.of_pixels(self._resident[indices], augment=augment)
        else:
            rows = self._shard.inputs.take(indices.cpu().numpy(), axis=0)
            inputs = self._preprocessing.of_rows(rows, augment=augment)
        return Batch(inputs, self.labels[indices], indices)

    @cached_property
    def features(self) -> NDArray[np.float32]:
        """What a linear model sees of every sample: float32, samples x features.

        That is an embedding, a table's row standardised and one-hot, or normalised pixels.
        """
        parts = torch.arange(len(self), device=self.device).split(self._scoring_batch)
        batches = (self.batch(part, augment=False).inputs.flatten(1).cpu() for part in parts)
        return torch.cat(list(batches)).numpy()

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
        logits = self._logits_by(workers, model, torch.arange(len(self), device=self.device))
        right = int((logits.argmax(1) == self.labels).sum())
        return right / len(self), float(nn.functional.cross_entropy(logits, self.labels))

    def predictions(
        self, model: nn.Module, workers: int = 1, most: int | None = None
    ) -> tuple[NDArray[np.float32], Ints]:
        """Return the logits and labels of all samples, or of `most` that are evenly spaced."""
        count = min(len(self), most or len(self))
        indices = torch.arange(count, device=self.device) * len(self) // count
        logits = self._logits_by(workers, model, indices)
        return logits.cpu().numpy(), self.labels[indices].cpu().numpy()

    def _logits_by(self, workers: int, model: nn.Module, indices: Tensor) -> Tensor:
        if workers == 1 or self.device.type != "cpu":
            return self.logits(model, indices)
        # Threads take the same batches as one would, so the result has the same bits.
        batches = indices.split(self._scoring_batch)
        with ThreadPoolExecutor(workers) as pool:
            return torch.cat(list(pool.map(partial(self.logits, model.eval()), batches)))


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
