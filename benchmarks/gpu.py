"""An epoch of VGG-16 on CIFAR-10: our GPU path against torchvision's Dataset and a DataLoader.

The baseline is a plain training loop in float32, with torch's defaults. Our side is a client's
whole visit, so it includes moving the weights to the device and back.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from benchmarks.augmentation import BATCH, PerSampleImages, cifar_samples, synthetic_cifar
from fedsift_base.errors import InputError
from noisy_data.datasets import load_dataset
from noisy_data.storage.shard import Part, Shard, write_shard
from noisy_learning.methods.base import Progress, Setup
from noisy_learning.methods.ce import CrossEntropy
from noisy_learning.models.blueprint import Blueprint
from noisy_learning.training.devices import resolve_device, uses_bfloat16
from noisy_learning.training.learner import Learner, Visit
from noisy_learning.training.optimizer import Optimizer

TARGET = 5
GPU_SAMPLES, CPU_SAMPLES = 50_000, 8
VGG16 = Blueprint("vgg16", (3, 32, 32), 10)
SGD = Optimizer()

Epoch = Callable[[], float]
"""Trains for an epoch and returns a loss. Reading that waits for the device to finish."""


def our_epoch(shard: Shard, device: torch.device) -> Epoch:
    setup = Setup(shard.manifest.task, "weighted-fedavg", stepwise=False)
    method = CrossEntropy(CrossEntropy.Options(), setup)
    learner = Learner(method, lambda: VGG16.network(method, 1, device), SGD, 1)
    samples, weights = cifar_samples(shard, device), learner.network.weights()
    visit = Visit("client", samples, weights, {}, {}, Progress(1, 1))
    return lambda: learner.train(visit, 1, BATCH).loss


def baseline_epoch(shard: Shard, device: torch.device, workers: int) -> Epoch:
    model = VGG16.architecture().to(device)
    optimizer = torch.optim.SGD(
        model.parameters(), SGD.lr, momentum=SGD.momentum, weight_decay=SGD.weight_decay
    )
    loader = DataLoader(
        PerSampleImages(shard),
        BATCH,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
    )

    def epoch() -> float:
        for inputs, labels in loader:
            optimizer.zero_grad()
            logits = model(inputs.to(device, non_blocking=True))
            loss = nn.functional.cross_entropy(logits, labels.to(device, non_blocking=True))
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def seconds_for(epoch: Epoch, repeats: int) -> float:
    epoch()  # the first one loads kernels and starts the loader's workers
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        epoch()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def cifar_shard(folder: Path, source: Path | None, size: int) -> Shard:
    if source is None:
        return synthetic_cifar(folder, size)
    data = load_dataset("cifar10", source)
    rows = np.arange(min(size, len(data.train_labels)))
    images, labels = data.train_inputs[rows], data.train_labels[rows]
    return Shard(folder, write_shard(folder, data.task, Part(images, labels, rows)))


def compare(arguments: argparse.Namespace) -> None:
    if arguments.device != "cpu" and not torch.cuda.is_available():
        raise InputError("There is no GPU here, so nothing was measured. Try it with --device cpu.")
    device = resolve_device(arguments.device)
    on_gpu = device.type == "cuda"
    size = arguments.samples or (GPU_SAMPLES if on_gpu else CPU_SAMPLES)
    with tempfile.TemporaryDirectory() as folder:
        shard = cifar_shard(Path(folder, "shard"), arguments.source, size)
        ours = seconds_for(our_epoch(shard, device), arguments.repeats)
        theirs = seconds_for(baseline_epoch(shard, device, arguments.workers), arguments.repeats)
    print(
        f"VGG-16, {shard.manifest.size:,} {'real' if arguments.source else 'synthetic'} images, "
        f"batches of {BATCH}, on {torch.cuda.get_device_name(device) if on_gpu else 'the CPU'}"
    )
    print(f"fedsift, {'bf16' if uses_bfloat16('auto', device) else 'fp32'}: {ours:.2f} s an epoch")
    print(f"DataLoader with {arguments.workers} worker(s), fp32: {theirs:.2f} s an epoch")
    verdict = "met" if theirs / ours >= TARGET else "missed"
    if on_gpu:
        print(f"{theirs / ours:.1f} x faster; the target of {TARGET} x is {verdict}.")
    else:
        print("This shows only that the benchmark runs. It says nothing about a GPU.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu for a tiny trial")
    parser.add_argument("--source", type=Path, help="CIFAR-10's files; without it, random pixels")
    parser.add_argument("--samples", type=int, default=0, help="images in an epoch")
    parser.add_argument("--repeats", type=int, default=3, help="timed epochs; the median counts")
    parser.add_argument("--workers", type=int, default=0, help="the baseline's loader processes")
    arguments = parser.parse_args()
    if min(arguments.samples, arguments.workers, arguments.repeats - 1) < 0:
        parser.error("--samples and --workers cannot be negative, and --repeats is at least 1")
    try:
        compare(arguments)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
