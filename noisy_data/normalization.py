"""A task's statistics, from the samples that will be trained on and no others."""

import numpy as np

from noisy_data.importing.listing import log
from noisy_data.schema.columns import NUMBER, describe_column
from noisy_data.schema.task import Inputs, Task

BLOCK_BYTES = 2**19
LEVELS = np.arange(256) / 255
DARK = 16  # 12-bit values in a 16-bit file end here


def measured(task: Task, inputs: Inputs) -> Task:
    if task.columns:
        values = np.asarray(inputs, np.float64)
        columns = tuple(
            describe_column(own.name, values[:, n], None if own.kind == NUMBER else own.categories)
            for n, own in enumerate(task.columns)
        )
        return task.model_copy(update={"columns": columns})

    height, width, channels = task.shape
    counts = np.zeros((channels, len(LEVELS)), np.int64)
    step = max(1, BLOCK_BYTES // (height * width * channels))
    for start in range(0, len(inputs), step):
        block = np.asarray(inputs[start : start + step], np.uint8)
        for channel in range(channels):
            counts[channel] += np.bincount(block[..., channel].ravel(), minlength=len(LEVELS))
    if not counts[:, DARK + 1 :].any():
        log.warning(
            "Every image is nearly black. If they hold few bits in a wider format, such as 12 in "
            "16, scale them to its full range first."
        )
    shares = counts / counts.sum(axis=1, keepdims=True)
    mean = shares @ LEVELS
    std = np.sqrt((shares * (LEVELS - mean[:, None]) ** 2).sum(axis=1))
    std = np.maximum(std, LEVELS[1])  # a channel of one value must not divide by zero
    rounded = {"mean": tuple(mean.round(4).tolist()), "std": tuple(std.round(4).tolist())}
    return task.model_copy(update=rounded)
