"""What a scene or a shard holds."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from fedsift_base.errors import InputError
from noisy_data.schema.task import Ints
from noisy_data.storage.scene import SceneManifest, open_scene
from noisy_data.storage.shard import Shard, ShardManifest, open_shard
from noisy_data.synthesis.truth import read_true_labels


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


def inspect_folder(folder: Path) -> Inspection:
    if (folder / ShardManifest.FILE).exists():
        shard = open_shard(folder)
        return Inspection(
            dataset=shard.manifest.task.dataset,
            classes=list(shard.manifest.task.classes),
            clients=[_facts(shard, None)],
            checksum=shard.manifest.checksum,
        )
    if folder.exists() and not (folder / SceneManifest.FILE).exists():
        raise InputError(f"{folder} is neither a scene nor a shard: no scene.json or shard.json.")
    scene = open_scene(folder)
    truth = read_true_labels(scene)
    return Inspection(
        dataset=scene.test.manifest.task.dataset,
        classes=list(scene.test.manifest.task.classes),
        clients=[_facts(s, truth[i] if truth else None) for i, s in enumerate(scene.clients)],
        checksum=scene.manifest.checksum,
        test_size=scene.test.manifest.size,
        recipe=scene.manifest.recipe,
        notes=scene.manifest.notes,
    )


def _facts(shard: Shard, true_labels: Ints | None) -> ClientFacts:
    shard.holdout()  # opening it checks it
    labels = shard.labels
    return ClientFacts(
        name=shard.manifest.name,
        size=len(labels),
        class_counts=np.bincount(labels, minlength=len(shard.manifest.task.classes)).tolist(),
        flipped=None if true_labels is None else int((labels != true_labels).sum()),
    )
