"""Which of the scored samples a run was trained on, as far as this machine can tell."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fed_protocol.run_format import AT_A_CLIENT, RunConfig
from fedsift_base.errors import InputError
from noisy_data.schema.task import Task
from noisy_data.storage.scene import TEST
from noisy_data.storage.shard import Shard, ShardManifest, open_shard

ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Overlap:
    is_whole: bool  # it is one of the shards that were trained on
    is_likely: bool = False  # a deployed client of its size took part
    copies: int = 0  # samples that a training shard has too
    in_groups: int = 0  # samples whose group a training shard has too


def overlap_of(config: RunConfig, scored: Shard, parent: Shard | None) -> Overlap:
    """`parent` is the shard whose held-out part `scored` is."""
    known = list(_scene_shards(config))
    if parent and parent.folder.resolve() not in (each.folder for each in known):
        known += [parent] if _is_trained_on(config, parent) else []
    checksums = (each.inputs_checksum for each in known)
    if _is_trained_on(config, scored) or scored.inputs_checksum in checksums:
        return Overlap(True)
    rows = {key for shard in known for key in _keys(shard, config.task)}
    groups = [each for shard in known if (each := shard.groups) is not None]
    own = scored.groups
    return Overlap(
        is_whole=False,
        is_likely=not parent and scored.manifest.size in config.sizes.values(),
        copies=sum(key in rows for key in _keys(scored, config.task)) if rows else 0,
        in_groups=int(np.isin(own, np.concatenate(groups)).sum())
        if groups and own is not None
        else 0,
    )


def _is_trained_on(config: RunConfig, shard: Shard) -> bool:
    is_own = config.on == AT_A_CLIENT and config.scene_checksum == shard.manifest.checksum
    return is_own or shard.inputs_checksum in config.trained_on.values()


def _scene_shards(config: RunConfig) -> Iterator[Shard]:
    """Those that are still where the run found them. An old run did not note their checksums."""
    if not (scene := config.settings.get("scene")):
        return
    top = Path(scene, ShardManifest.FILE)
    for manifest in [top] if top.exists() else sorted(Path(scene).glob(f"*/{ShardManifest.FILE}")):
        with suppress(InputError):
            shard = open_shard(manifest.parent)
            is_client = not config.trained_on and shard.folder.name != TEST
            if is_client or _is_trained_on(config, shard):
                yield shard


def _keys(shard: Shard, task: Task) -> Iterator[int]:
    """A hash of each sample as the model reads it, whatever the order of a table's columns."""
    encode, inputs = task.input_type.encoder(shard.manifest.task), shard.inputs
    for start in range(0, len(inputs), ROWS_AT_ONCE):
        for row in encode(inputs[start : start + ROWS_AT_ONCE]):
            yield hash(row if isinstance(row, str) else row.tobytes())
