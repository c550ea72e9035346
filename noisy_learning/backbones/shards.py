"""A shard as a model with a backbone reads it."""

from pathlib import Path

import torch

from noisy_data.storage.shard import Shard
from noisy_learning.backbones.cache import embed_cached
from noisy_learning.backbones.spec import Backbone


def embedded(
    shard: Shard,
    backbone: Backbone | None,
    device: torch.device,
    precision: str,
    cache: Path | None = None,
) -> Shard:
    """The shard of its embeddings, or the shard itself if there is no backbone."""
    if backbone is None:
        return shard
    samples, checksum = shard.originals(), shard.inputs_checksum
    return shard.embedded(
        embed_cached(backbone, samples, checksum, cache=cache, device=device, precision=precision)
    )
