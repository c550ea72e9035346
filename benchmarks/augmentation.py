"""CIFAR-10's batched augmentation against torchvision's per-sample pipeline, on one core.

Both sides go from uint8 images to shuffled, cropped, mirrored and normalised batches with labels.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from noisy_data.schema.task import Task
from noisy_data.storage.shard import Part, Shard, write_shard
from noisy_learning.data.augment import augmentation_for
from noisy_learning.data.samples import Samples
from noisy_learning.training.devices import torch_threads

TARGET = 5
BATCH = 128
SAMPLES = 16 * BATCH
REPEATS = 5


class PerSampleImages(Dataset[tuple[Tensor, int]]):
    """What torchvision's CIFAR10 does with the usual transforms, over a shard's images."""

    def __init__(self, shard: Shard) -> None:
        task = shard.manifest.task
        self._images, self._labels = np.array(shard.inputs), shard.labels.tolist()
        self._transform = transforms.Compose(
            [
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(task.mean, task.std),
            ]
        )

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self._transform(Image.fromarray(self._images[index])), self._labels[index]


def synthetic_cifar(folder: Path, size: int) -> Shard:
    """Write a shard of random pixels. They cost as much to process as real ones."""
    task = Task(
        dataset="cifar10",
        classes=tuple("0123456789"),
        shape=(32, 32, 3),
        mean=(0.5,) * 3,
        std=(0.29,) * 3,
    )
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(size, *task.shape), dtype=np.uint8)
    labels = rng.integers(len(task.classes), size=size)
    return Shard(folder, write_shard(folder, task, Part(images, labels, np.arange(size))))


def cifar_samples(shard: Shard, device: torch.device) -> Samples:
    return Samples(shard, shard.manifest.task, augmentation_for("auto", "cifar10"), device)


def rates() -> tuple[float, float]:
    """Return our samples a second and torchvision's, each in its fastest pass."""
    with tempfile.TemporaryDirectory() as folder, torch_threads(1):
        shard = synthetic_cifar(Path(folder, "shard"), SAMPLES)
        samples = cifar_samples(shard, torch.device("cpu"))
        loader = DataLoader(PerSampleImages(shard), BATCH, shuffle=True)

        def batched() -> int:
            return sum(len(samples.batch(part)) for part in torch.randperm(SAMPLES).split(BATCH))

        def per_sample() -> int:
            return sum(len(labels) for _, labels in loader)

        passes = [(_rate(batched), _rate(per_sample)) for _ in range(REPEATS)]
    return max(ours for ours, _ in passes), max(theirs for _, theirs in passes)


def measure() -> float:
    """How many times faster the batched augmentation is."""
    ours, theirs = rates()
    return ours / theirs


def _rate(feed: Callable[[], int]) -> float:
    start = time.perf_counter()
    return feed() / (time.perf_counter() - start)


def main() -> None:
    ours, theirs = rates()
    print(f"Batched: {ours:,.0f} samples/s. Per sample: {theirs:,.0f} samples/s.")
    print(f"{ours / theirs:.1f} x faster; the target is {TARGET} x.")


if __name__ == "__main__":
    main()
