"""What a scene, a shard or a folder of shards holds."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from fedsift_base.errors import InputError
from noisy_data.checks.embeddings import FindEmbeddings
from noisy_data.checks.running import all_warnings, check_folder, check_scene, check_shard
from noisy_data.schema.agreement import class_positions
from noisy_data.schema.data_warnings import ChecksManifest, DataWarning
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.scene import SceneManifest, open_scene
from noisy_data.storage.shard import Shard, ShardManifest, open_shard
from noisy_data.storage.shard_folder import is_shard_folder, open_shard_folder
from noisy_data.synthesis.truth import TRUTH, read_true_labels


class ClientFacts(BaseModel, frozen=True):
    name: str
    size: int
    class_counts: list[int]  # of the given labels
    flipped: int | None  # None without the truth


class Inspection(BaseModel, frozen=True):
    """The facts that `fedsift inspect --json` prints."""

    dataset: str
    classes: list[str]
    clients: list[ClientFacts]
    checksum: str
    test_size: int | None = None
    recipe: dict[str, Any] | None = None
    notes: list[str] = []
    warnings: list[DataWarning] = []


def inspect_folder(folder: Path, find: FindEmbeddings | None = None) -> Inspection:
    """With a way to `find` embeddings, the data are checked too. Otherwise there is no warning."""
    if (folder / ShardManifest.FILE).exists():
        shard = open_shard(folder)
        return Inspection(
            dataset=shard.manifest.task.dataset,
            classes=list(shard.manifest.task.classes),
            clients=[_facts(shard, shard.manifest.task, None)],
            checksum=shard.manifest.checksum,
            warnings=check_shard(shard, find).warnings if find else [],
        )
    # A scene that has lost its manifest must not pass for a folder of shards.
    was_built = any((folder / name).exists() for name in (TRUTH, ChecksManifest.FILE))
    if not was_built and is_shard_folder(folder):
        shards = open_shard_folder(folder)
        return Inspection(
            dataset=shards.task.dataset,
            classes=list(shards.task.classes),
            clients=[_facts(shard, shards.task, None) for shard in shards.clients],
            checksum=shards.checksum,
            test_size=shards.test.manifest.size if shards.test else None,
            warnings=check_folder(shards, find) if find else [],
        )
    if folder.exists() and not (folder / SceneManifest.FILE).exists():
        raise InputError(
            f"{folder} is neither a scene nor a shard: no scene.json or shard.json. Nor does it "
            "hold shards."
        )
    scene = open_scene(folder)
    task, truth = scene.test.manifest.task, read_true_labels(scene)
    return Inspection(
        dataset=task.dataset,
        classes=list(task.classes),
        clients=[_facts(s, task, truth[i] if truth else None) for i, s in enumerate(scene.clients)],
        checksum=scene.manifest.checksum,
        test_size=scene.test.manifest.size,
        recipe=scene.manifest.recipe,
        notes=scene.manifest.notes,
        warnings=all_warnings(check_scene(scene, find)) if find else [],
    )


def _facts(shard: Shard, task: Task, true_labels: Ints | None) -> ClientFacts:
    shard.holdout()  # opening it checks it
    labels, own = shard.labels, shard.manifest.task
    counts = np.zeros(len(task.classes), np.int64)
    places = slice(None) if own.classes == task.classes else class_positions(own, task)
    counts[places] = np.bincount(labels, minlength=len(own.classes))
    return ClientFacts(
        name=shard.manifest.name,
        size=len(labels),
        class_counts=counts.tolist(),
        flipped=None if true_labels is None else int((labels != true_labels).sum()),
    )
