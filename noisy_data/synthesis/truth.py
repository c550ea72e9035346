"""A scene's true labels and noise rates: for `inspect` and scoring, never for training."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.files import sha256_of
from fedsift_base.manifest import Manifest
from noisy_data.schema.task import Ints, save_array
from noisy_data.storage.scene import Scene
from noisy_data.storage.shard import LABELS, check_file

TRUTH = "truth"
REBUILD = "Rebuild the scene, or delete the truth folder."


class TruthManifest(Manifest):
    FILE: ClassVar[str] = "truth.json"
    KIND: ClassVar[str] = "truth folder"

    scene_checksum: str
    rates: list[float]  # nominal, in client order
    labels_sha256: str


def write_truth(scene: Path, checksum: str, labels: list[Ints], rates: list[float]) -> None:
    folder = scene / TRUTH
    folder.mkdir()
    save_array(folder / LABELS, np.concatenate(labels))
    digest = sha256_of(folder / LABELS)
    TruthManifest(scene_checksum=checksum, rates=rates, labels_sha256=digest).write(folder)


def read_true_labels(scene: Scene) -> list[Ints] | None:
    """Return each client's true labels, or None if the scene has no truth folder."""
    folder = scene.folder / TRUTH
    if not folder.exists():
        return None
    manifest = TruthManifest.read(folder)
    if manifest.scene_checksum != scene.manifest.checksum:
        raise InputError(f"{folder} belongs to another scene. {REBUILD}")
    check_file(folder / LABELS, manifest.labels_sha256, REBUILD)
    ends = np.cumsum([shard.manifest.size for shard in scene.clients])
    return np.split(np.load(folder / LABELS), ends[:-1])
