"""Samples to embeddings: in chunks for flat memory, and in batches of like length."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from joblib import cpu_count
from numpy.typing import NDArray
from PIL import Image

from fedsift_base.events import Advanced, Event, emit
from noisy_learning.backbones.encoder import Encoder, Prepared, unusable
from noisy_learning.backbones.images import ImageEncoder
from noisy_learning.backbones.spec import Backbone, Preprocessing, TextPreprocessing
from noisy_learning.backbones.text import TextEncoder
from noisy_learning.training.devices import (
    keep_freed_memory,
    strict_float32,
    torch_threads,
    uses_bfloat16,
)

Embeddings = NDArray[np.float32]
Inputs = Sequence[Image.Image] | Sequence[str]

CPU = torch.device("cpu")
GPU_BATCH_FACTOR = 16
PROGRESS_SECONDS = 1.0

_one_at_a_time = threading.RLock()  # threads share the model, its device and its tokenizer


class TextsTruncated(Event):
    level: ClassVar[int] = logging.WARNING

    count: int
    total: int
    max_tokens: int

    def __str__(self) -> str:
        return (
            f"{self.count:,} of {self.total:,} texts are longer than the backbone's "
            f"{self.max_tokens} tokens, so it reads only their beginning. If the rest matters, "
            "split them or choose a backbone that reads more."
        )


def embed(
    backbone: Backbone,
    samples: Inputs,
    *,
    device: torch.device = CPU,
    precision: str = "auto",
    threads: int | None = None,
) -> Embeddings:
    """Return one embedding of length 1 for each sample, as float32 of shape (samples, width).

    A backbone that is cut gives its hidden states instead, flat and in float16.

    Args:
        samples: Pillow images or strings. Each is read once, images from several threads.
        precision: `fp32`, `bf16`, or `auto` for bf16 where the hardware has it.
        threads: How many cores to use, by default all. Torch's setting is restored afterwards.

    Example:
        >>> embed(resolve("auto", "text"), ["Shares fell.", "A late goal."]).shape
        (2, 384)
    """
    embedder = Embedder(backbone, len(samples), device, precision, threads)
    embeddings = np.empty((len(samples), backbone.spec.output_width), embedder.dtype)
    with embedder.running():
        for start, chunk in embedder.chunks(samples):
            embeddings[start : start + len(chunk)] = embedder.compute(chunk)
    embedder.warn_of_truncation()
    return embeddings


def resolve_precision(precision: str, device: torch.device) -> str:
    """`bf16` or `fp32`. A CPU without instructions for bf16 emulates it, slowly."""
    if precision == "auto" and device.type == "cpu":
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    return "bf16" if uses_bfloat16(precision, device) else "fp32"


class Embedder:
    """One pass over `total` samples, which reports its progress."""

    def __init__(
        self,
        backbone: Backbone,
        total: int,
        device: torch.device,
        precision: str,
        threads: int | None,
    ) -> None:
        self.spec, self.encoder = backbone.spec, encoder_of(backbone)
        self.dtype = np.dtype("<f2" if self.spec.cut else "<f4")
        self.device, self.precision = device, resolve_precision(precision, device)
        self.threads = threads or int(cpu_count(only_physical_cores=True))
        self.total, self.done, self.truncated = total, 0, 0
        self._reported, self._took_device = time.monotonic(), False

    @contextmanager
    def running(self) -> Iterator[None]:
        with _one_at_a_time, torch_threads(self.threads):
            keep_freed_memory()
            try:
                yield
            finally:
                if self._took_device:
                    self.encoder.model.to(CPU)  # training needs the GPU's memory

    def chunks(self, samples: Inputs) -> Iterator[tuple[int, list[Prepared]]]:
        """Yield each chunk with its first sample's index."""
        for start in range(0, self.total, self.encoder.chunk):
            indices = range(start, min(start + self.encoder.chunk, self.total))
            chunk = self.encoder.prepare(samples, indices, self.threads)
            self.truncated += sum(sample.truncated for sample in chunk)
            yield start, chunk

    def compute(self, chunk: Sequence[Prepared]) -> Embeddings:
        embeddings = np.empty((len(chunk), self.spec.output_width), self.dtype)
        self.encoder.model.to(self.device)
        self._took_device = True
        for batch in self._batches(chunk):
            embeddings[batch] = self._forward([chunk[index] for index in batch])
            self.advance(len(batch))
        return embeddings

    def _batches(self, chunk: Sequence[Prepared]) -> Iterator[list[int]]:
        """Longest first, so little is padded. The threads have no say in who shares a batch."""
        waiting = sorted(range(len(chunk)), key=lambda index: -len(chunk[index].values))
        factor = 1 if self.device.type == "cpu" else GPU_BATCH_FACTOR
        while waiting:
            size = factor * self.encoder.batch_size(chunk[waiting[0]])
            batch, waiting = waiting[:size], waiting[size:]
            yield batch

    def _forward(self, batch: list[Prepared]) -> Embeddings:
        in_bfloat16 = torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16")
        with torch.no_grad(), in_bfloat16, strict_float32(self.precision, self.device):
            if cut := self.spec.cut:
                assert isinstance(self.encoder, ImageEncoder)
                features = self.encoder.hidden_states(batch, self.device, cut.blocks).half()
            else:
                features = self.encoder.features(batch, self.device).float()
        width = self.spec.output_width
        if features.shape[1:] != (width,) or not features.isfinite().all():
            raise unusable(self.spec.name, f"it does not give {width} finite numbers")
        return (features if cut else torch.nn.functional.normalize(features)).cpu().numpy()

    def advance(self, count: int) -> None:
        self.done += count
        now = time.monotonic()
        if count and (self.done == self.total or now - self._reported >= PROGRESS_SECONDS):
            self._reported = now
            text = f"Embedded {self.done:,} of {self.total:,} {self.spec.kind}s"
            emit(Advanced(text=text, done=self.done, total=self.total))

    def warn_of_truncation(self) -> None:
        how = self.spec.preprocessing
        if self.truncated and isinstance(how, TextPreprocessing):
            emit(TextsTruncated(count=self.truncated, total=self.total, max_tokens=how.max_tokens))


def measure_width(name: str, folder: Path, checksum: str, preprocessing: Preprocessing) -> int:
    """Run the model, so that one that cannot serve is refused before any client starts."""
    encoder = _encoder(name, folder, checksum, preprocessing)
    with _one_at_a_time, encoder.loading(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        sample = encoder.prepare([encoder.largest_sample()], range(1), threads=1)
        first, second = encoder.features(sample, CPU), encoder.features(sample, CPU)
    if first.ndim != 2 or not torch.allclose(first, second, atol=1e-5):
        raise unusable(name, "it does not give one fixed vector for a sample")
    return first.shape[1]


def encoder_of(backbone: Backbone) -> Encoder:
    spec = backbone.spec
    return _encoder(spec.name, backbone.folder, spec.checksum, spec.preprocessing)


@lru_cache(maxsize=1)  # the clients of one process share a model; new files have a new checksum
def _encoder(name: str, folder: Path, checksum: str, preprocessing: Preprocessing) -> Encoder:
    if isinstance(preprocessing, TextPreprocessing):
        return TextEncoder(name, folder, preprocessing)
    return ImageEncoder(name, folder, preprocessing)
