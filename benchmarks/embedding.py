"""Embedding with `auto`'s models: time over a plain batched loop's, and peak memory at two sizes.

python -m benchmarks.embedding [--device cuda] [--scale N]
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import cpu_count
from PIL import Image
from torch.nn.functional import normalize

from noisy_learning.backbones.cache import embed_cached
from noisy_learning.backbones.embedding import Embeddings, resolve_precision
from noisy_learning.backbones.finding import resolve
from noisy_learning.backbones.spec import Backbone, Kind
from noisy_learning.training.devices import resolve_device

TIMED: dict[Kind, int] = {"image": 128, "text": 256}
MEMORY_COUNTS = (1_000, 8_000)
MEMORY_IMAGE_SIZE = 28  # the model's work is then small, and what is held of the photos shows
PLAIN_BATCH, TURNS = 32, 3
BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024  # of `ru_maxrss`
WORDS = ("the", "market", "fell", "after", "a", "late", "goal", "in", "new", "study", "of", "rain")


class Generated(Sequence[Any]):
    """Random images of one side, or texts of about 40 words, each made when it is read."""

    def __init__(self, kind: Kind, length: int, side: int) -> None:
        self.kind, self.length, self.side = kind, length, side

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        random = np.random.default_rng(range(self.length)[index])
        if self.kind == "text":
            return " ".join(random.choice(WORDS, 1 + int(random.lognormal(3.6, 0.4))))
        return Image.fromarray(random.integers(256, size=(self.side,) * 2 + (3,), dtype=np.uint8))


def plain_forward(backbone: Backbone, device: torch.device) -> Callable[[list[Any]], Any]:
    """A batch's features in fp32, as the libraries' own examples compute them."""
    import timm
    from transformers import AutoModel, AutoTokenizer

    if backbone.spec.kind == "image":
        model = timm.create_model(f"local-dir:{backbone.folder}", pretrained=True, img_size=112)
        config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 112, 112)}
        transform, model = timm.data.create_transform(**config), model.eval().to(device)
        return lambda images: model(torch.stack([transform(each) for each in images]).to(device))
    tokenizer = AutoTokenizer.from_pretrained(backbone.folder)
    encoder = AutoModel.from_pretrained(backbone.folder).to(device)

    def forward(texts: list[str]) -> Any:
        batch = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
        batch = batch.to(device)
        return (encoder(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)

    return forward


def into_empty_cache(backbone: Backbone, samples: Sequence[Any], **options: Any) -> Embeddings:
    with tempfile.TemporaryDirectory(prefix="fedsift-embedding-") as cache:
        return embed_cached(backbone, samples, "benchmark", cache=Path(cache), **options)


def compare(kind: Kind, count: int, device: torch.device) -> None:
    """The two take turns, so that a drift in the machine's speed cancels out."""
    backbone, samples = resolve("auto", kind, data_side=32), list(Generated(kind, count, 32))
    forward = plain_forward(backbone, device)

    @torch.inference_mode()
    def plain() -> Any:
        batches = (samples[start : start + PLAIN_BATCH] for start in range(0, count, PLAIN_BATCH))
        return np.concatenate([normalize(forward(batch)).cpu().numpy() for batch in batches])

    for precision in dict.fromkeys(["fp32", resolve_precision("auto", device)]):
        ratios, rates = [], []
        for _ in range(TURNS):
            start = time.perf_counter()
            expected = plain()
            middle = time.perf_counter()
            ours = into_empty_cache(backbone, samples, device=device, precision=precision)
            seconds = time.perf_counter() - middle
            ratios.append(seconds / (middle - start))
            rates.append(count / seconds)
        print(
            f"{kind}s, {precision}: {statistics.median(ratios):.2f} of the plain loop's time "
            f"(target 1), {statistics.median(rates):,.0f} a second, "
            f"largest difference {np.abs(ours - expected).max():.0e}",
            flush=True,
        )


def peak_megabytes() -> list[float]:
    """The process's peak after each of the counts, which grow."""
    backbone, peaks = resolve("auto", "image", image_size=MEMORY_IMAGE_SIZE), []
    for count in MEMORY_COUNTS:
        into_empty_cache(backbone, Generated("image", count, 256))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_UNIT / 1e6)
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the timed samples")
    options = parser.parse_args()
    # First, and in its own process, since a child's peak starts from its parent's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for count, peak in zip(MEMORY_COUNTS, pool.submit(peak_megabytes).result(), strict=True):
            print(f"{count:,} photos of 256 x 256 pixels: peak {peak:,.0f} MB", flush=True)
    torch.set_num_threads(cpu_count(only_physical_cores=True))
    for kind, count in TIMED.items():
        compare(kind, options.scale * count, resolve_device(options.device))


if __name__ == "__main__":
    main()
