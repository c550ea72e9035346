"""Which labels a stored head was fitted to, so that an audit can take each one out again."""

import numpy as np

from noisy_data.schema.agreement import class_positions
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.shard import Shard
from noisy_learning.arrays import Arrays, under_prefix
from noisy_learning.linear.noise import HAS_SIGNAL

FITTED = "fitted"  # by client, its size
LABELS = "labels"  # by the checksum of a shard's inputs; only where that shard is held


def labels_of(arrays: Arrays, client: str, shard: Shard, task: Task) -> Arrays:
    """What the holder of `shard` adds to its copy of the `arrays`."""
    if f"{FITTED}.{client}" not in arrays:
        return {}
    labels = class_positions(shard.manifest.task, task)[shard.labels]
    return {f"{LABELS}.{shard.inputs_checksum}": labels.astype(np.int32)}


def fitted_labels(arrays: Arrays, shard: Shard, labels: Ints) -> Ints | None:
    """The labels with which the samples of `shard` were trained on, or None if they were not."""
    if HAS_SIGNAL in arrays:  # a private run keeps neither labels nor true sizes
        return labels
    if known := under_prefix(LABELS, arrays):
        found = known.get(shard.inputs_checksum)
        return None if found is None else found.astype(np.int64)
    # A deployment's coordinator knows only sizes. In doubt, no label may vouch for itself.
    return labels if len(labels) in under_prefix(FITTED, arrays).values() else None
