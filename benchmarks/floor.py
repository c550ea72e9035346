"""The floor: a bare PyTorch loop over in-memory tensors, with the same tuning as ours."""

import multiprocessing
import time
from pathlib import Path

import torch
from torch import Tensor, nn

from noisy_data.storage.scene import open_scene
from noisy_data.storage.shard import Shard
from noisy_learning.models.cnn import CNN


class Floor:
    def __init__(self, scene: Path) -> None:
        opened = open_scene(scene)
        self._inputs, self._labels = _tensors(opened.clients)
        self._test = _tensors([opened.test])
        self._model = CNN((1, 28, 28), 10)
        self._model.to(memory_format=torch.channels_last)

    def round_seconds(self) -> float:
        """One pass over all samples, and a score on the test set."""
        start, model = time.perf_counter(), self._model
        optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)
        for indices in torch.randperm(len(self._labels)).split(128):
            optimizer.zero_grad()
            logits = model(self._inputs.index_select(0, indices).permute(0, 3, 1, 2))
            nn.functional.cross_entropy(logits, self._labels[indices]).backward()
            optimizer.step()
        with torch.no_grad():
            logits = torch.cat(
                [model(part.permute(0, 3, 1, 2)) for part in self._test[0].split(256)]
            )
            nn.functional.cross_entropy(logits, self._test[1])
        return time.perf_counter() - start

    def two_at_once_seconds(self) -> float:
        """Two rounds side by side. It shows what the machine's second core is worth at best."""
        twins = [
            multiprocessing.get_context("fork").Process(target=self.round_seconds) for _ in "ab"
        ]
        start = time.perf_counter()
        for twin in twins:
            twin.start()
        for twin in twins:
            twin.join()
        return time.perf_counter() - start


def _tensors(shards: list[Shard]) -> tuple[Tensor, Tensor]:
    task = shards[0].manifest.task
    pixels = torch.cat([torch.tensor(shard.inputs) for shard in shards])
    labels = torch.cat([torch.tensor(shard.labels) for shard in shards])
    return (pixels / 255 - task.mean[0]) / task.std[0], labels
