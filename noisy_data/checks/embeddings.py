"""Copies and outliers by a backbone's embeddings, which see through a crop or a rewording."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from noisy_data.checks.neighbours import Pairs, Vectors, close_pairs
from noisy_data.checks.outliers import Mask, robust_scores
from noisy_data.checks.samples import Samples, Split
from noisy_data.storage.shard import Shard

RADIUS, RATIO, TREES = 0.35, 0.4, 6
REFERENCES, NEIGHBOURS, BLOCK = 2000, 10, 2048
FAR = 6.0  # robust deviations

FindEmbeddings = Callable[[Shard], Mapping[str, Vectors]]
"""Gives a shard's embeddings, of length 1, by each backbone that has made them."""


def with_embeddings(splits: Sequence[Split], find: FindEmbeddings) -> list[Split]:
    """Give the splits the embeddings of one backbone: that which has embedded the most samples."""
    sizes: Counter[str] = Counter()
    for split in splits:
        sizes.update(dict.fromkeys(find(split.shard), split.shard.manifest.size))
    if not sizes:
        return list(splits)
    best = max(sorted(sizes), key=sizes.__getitem__)
    # Copied, since each map would hold a file open.
    found = (find(split.shard).get(best) for split in splits)
    return [
        split if vectors is None else replace(split, embeddings=np.array(vectors))
        for split, vectors in zip(splits, found, strict=True)
    ]


def scan_embeddings(samples: Samples, equal: Pairs) -> tuple[Pairs, dict[str, Mask]]:
    """Return the near pairs, and the reason to call a sample an outlier."""
    has_them = [split.embeddings is not None for split in samples.splits]
    rows = np.flatnonzero(np.repeat(has_them, np.diff(samples.starts)))
    vectors = np.concatenate([s.embeddings for s in samples.splits if s.embeddings is not None])
    is_first = ~np.isin(rows, equal[:, 1])
    rows, vectors = rows[is_first], vectors[is_first]
    is_far = np.zeros(len(samples), bool)
    if len(rows) > NEIGHBOURS:
        is_far[rows] = robust_scores(_isolation(vectors), 0.02) > FAR
    # Narrow data, such as digits, vary in few ways, so chance brings some pairs close.
    spread = float(np.sqrt(max(0, 1 - np.square(vectors.mean(axis=0)).sum())))
    near = rows[close_pairs(vectors, RADIUS, RATIO * spread, TREES)]
    return near, {"is unlike the other samples, to the backbone": is_far}


def _isolation(vectors: Vectors) -> Vectors:
    """The distance to the furthest of a few nearest among some reference vectors."""
    references = vectors[:: -(-len(vectors) // REFERENCES)].T
    cosines = np.empty(len(vectors), np.float32)
    for start in range(0, len(vectors), BLOCK):
        block = slice(start, start + BLOCK)
        cosines[block] = np.partition(vectors[block] @ references, -NEIGHBOURS)[:, -NEIGHBOURS]
    distances: Vectors = np.sqrt(np.maximum(2 - 2 * cosines, 0))
    return distances
