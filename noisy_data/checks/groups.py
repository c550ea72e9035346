"""A patient, or another group, whose samples are both trained on and scored on."""

from collections.abc import Iterator

import numpy as np

from noisy_data.checks.samples import Samples
from noisy_data.checks.wording import MOST_KEPT, about_samples
from noisy_data.schema.data_warnings import DataWarning
from noisy_data.storage.shard import GROUPS

MOST_GROUPS = 2**20  # of the scored samples


def group_overlap(samples: Samples) -> Iterator[DataWarning]:
    if not any(split.is_scored for split in samples.splits):
        return
    groups, rows, count = [], [], 0
    for split, start, block in samples.blocks(GROUPS):
        if split.is_scored and count < MOST_GROUPS:
            own, firsts = np.unique(block, return_index=True)
            groups.append(own)
            rows.append(start + firsts)
            count += len(own)
    if not groups:
        return
    scored, firsts = np.unique(np.concatenate(groups), return_index=True)
    trained = np.full(len(scored), -1)  # a training row of each
    for split, start, block in samples.blocks(GROUPS):
        if not split.is_scored:
            order = np.argsort(block)  # a search in order is far quicker
            places = np.searchsorted(scored, block[order]).clip(max=len(scored) - 1)
            hits = scored[places] == block[order]
            trained[places[hits]] = start + order[hits]
    # A negative group stands for a missing id, and means nothing in another shard.
    pairs = np.column_stack([trained, np.concatenate(rows)[firsts]])[(trained >= 0) & (scored >= 0)]
    yield from about_samples(
        samples,
        "group-overlap",
        list(pairs[np.argsort(pairs[:, 1])[:MOST_KEPT]]),
        len(pairs),
        lambda _, names: (
            f"{names} are of one patient or group, which is both trained on and "
            "scored on, so the score will be too high. Move all its samples to one side."
        ),
    )
