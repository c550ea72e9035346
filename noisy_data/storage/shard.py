"""A shard: one client's samples and given labels, in a read-only folder that stands alone."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedsift_base.errors import InputError
from fedsift_base.files import sha256_of
from fedsift_base.manifest import Manifest
from noisy_data.schema.task import Inputs, Ints, LazyImages, Task

INPUTS, LABELS, IDS, NAMES = "inputs.npy", "labels.npy", "ids.npy", "names.json"
HOLDOUT = "holdout"  # a shard within a shard, which is scored on and never trained on
HOLDOUT_MANIFEST = f"{HOLDOUT}/shard.json"
RESTORE = "Copy the shard again, or rebuild the scene."


class ShardManifest(Manifest):
    FILE: ClassVar[str] = "shard.json"
    KIND: ClassVar[str] = "shard"

    name: str
    size: int
    task: Task
    files: dict[str, str]  # name to SHA-256
    checksum: str = ""

    def expected_checksum(self) -> str:
        # Only stored fields count, so that a later field with a default keeps old shards valid.
        return checksum_of(self.model_dump(mode="json", exclude={"checksum"}, exclude_unset=True))


def checksum_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Shard:
    folder: Path
    manifest: ShardManifest

    @property
    def inputs(self) -> NDArray[Any]:
        """`Images`, or a table's `Values`."""
        return _mapped(self.folder / INPUTS, self.manifest.checksum)

    @property
    def labels(self) -> Ints:
        labels: Ints = np.load(self.folder / LABELS)
        return labels

    @property
    def ids(self) -> Ints:
        """Each sample's row in its source."""
        ids: Ints = np.load(self.folder / IDS)
        return ids

    @property
    def names(self) -> list[str]:
        """What the user calls each sample: a file name or an id, or else its row in the source."""
        if NAMES not in self.manifest.files:
            return [str(row) for row in self.ids]
        names: list[str] = json.loads((self.folder / NAMES).read_bytes())
        return names

    def holdout(self) -> "Shard | None":
        has_one = HOLDOUT_MANIFEST in self.manifest.files
        return open_shard(self.folder / HOLDOUT) if has_one else None


# Each map holds a file descriptor, and a scene may have more shards than a process has those.
@lru_cache(maxsize=128)
def _mapped(path: Path, checksum: str) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r"))


def save_array(path: Path, array: NDArray[Any] | LazyImages) -> None:
    if isinstance(array, LazyImages):
        header = {"descr": "|u1", "fortran_order": False, "shape": array.shape}
        pieces = iter(array)
    else:
        array = np.ascontiguousarray(array)
        header, pieces = dict(np.lib.format.header_data_from_array_1_0(array)), iter([array])
    # `np.save` reports a full disk without an error number; a plain write does.
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for piece in pieces:
            file.write(piece.data)


@dataclass(frozen=True)
class Part:
    """The samples of one shard, before they are written."""

    inputs: Inputs
    labels: Ints
    ids: Ints
    names: Sequence[str] | None = None

    def take(self, rows: Ints) -> "Part":
        names = None if self.names is None else [self.names[row] for row in rows]
        return Part(self.inputs[rows], self.labels[rows], self.ids[rows], names)


def write_shard(
    folder: Path, task: Task, part: Part, holdout: Part | None = None, name: str = ""
) -> ShardManifest:
    folder.mkdir(exist_ok=True)
    arrays: dict[str, Inputs | Ints] = {INPUTS: part.inputs, LABELS: part.labels, IDS: part.ids}
    for file, array in arrays.items():
        save_array(folder / file, array)
    files = list(arrays)
    if part.names is not None:
        (folder / NAMES).write_text(json.dumps(list(part.names), indent=0))
        files.append(NAMES)
    if holdout is not None:
        write_shard(folder / HOLDOUT, task, holdout)
        files.append(HOLDOUT_MANIFEST)
    manifest = ShardManifest(
        format=ShardManifest.FORMAT,
        name=name or folder.name,
        size=len(part.labels),
        task=task,
        files={file: sha256_of(folder / file) for file in files},
    )
    manifest = manifest.model_copy(update={"checksum": manifest.expected_checksum()})
    manifest.write(folder)
    return manifest


def open_shard(folder: Path) -> Shard:
    """Open a shard after checking every byte of it against its checksums."""
    manifest = ShardManifest.read(folder)
    if manifest.checksum != manifest.expected_checksum():
        raise InputError(f"{folder / manifest.FILE} was edited after it was built. {RESTORE}")
    for name, checksum in manifest.files.items():
        check_file(folder / name, checksum, RESTORE)
    return Shard(folder, manifest)


def check_file(path: Path, checksum: str, fix: str) -> None:
    try:
        intact = sha256_of(path) == checksum
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {fix}") from error
    if not intact:
        raise InputError(f"{path} does not match its checksum: it was truncated or edited. {fix}")
