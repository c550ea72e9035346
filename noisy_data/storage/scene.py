"""A scene as training sees it: shards and a clean test set, without the truth."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from fedsift_base.errors import InputError, raise_all
from fedsift_base.manifest import Manifest
from noisy_data.storage.shard import RESTORE, Shard, checksum_of, open_shard

TEST = "test"
MAX_LISTED = 10


class SceneManifest(Manifest):
    FILE: ClassVar[str] = "scene.json"
    KIND: ClassVar[str] = "scene"

    recipe: dict[str, Any]  # how it was built; for people, never for training
    notes: list[str]
    clients: list[str]  # each shard's checksum, in client order
    test: str
    checksum: str
    client_tests: list[str] = Field([], exclude_if=lambda checksums: not checksums)


def scene_checksum(clients: list[str], test: str) -> str:
    return checksum_of([*clients, test])


def client_folder(scene: Path, index: int) -> Path:
    return scene / f"client-{index}"


def client_test_folder(scene: Path, index: int) -> Path:
    return scene / f"{TEST}-{index}"


@dataclass(frozen=True)
class Scene:
    folder: Path
    manifest: SceneManifest
    clients: list[Shard]
    test: Shard
    client_tests: list[Shard] = field(default_factory=list)  # one for each client, or none


def open_scene(folder: Path) -> Scene:
    """Open a scene after checking that every shard is intact and is the one that was built."""
    manifest = SceneManifest.read(folder)
    if manifest.checksum != scene_checksum(manifest.clients + manifest.client_tests, manifest.test):
        raise InputError(f"The shard list in {folder / manifest.FILE} was edited. Rebuild it.")
    expected = {client_folder(folder, i): checksum for i, checksum in enumerate(manifest.clients)}
    expected[folder / TEST] = manifest.test
    expected |= {client_test_folder(folder, i): own for i, own in enumerate(manifest.client_tests)}
    shards, problems = [], []
    for path, checksum in expected.items():
        try:
            shards.append(open_shard(path))
            if shards[-1].manifest.checksum != checksum:
                problems.append(
                    f"{path} is not the shard that this scene was built with. {RESTORE}"
                )
        except InputError as error:
            problems.append(str(error))
        if len(problems) == MAX_LISTED:
            break
    raise_all(problems)
    count = len(manifest.clients)
    return Scene(folder, manifest, shards[:count], shards[count], shards[count + 1 :])
