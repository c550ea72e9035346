"""A shard: one client's samples and given labels, in a read-only folder that stands alone."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedsift_base.errors import InputError
from fedsift_base.files import sha256_of
from fedsift_base.manifest import Manifest
from noisy_data.schema.input_types.base import InputType
from noisy_data.schema.task import Embeddings, Inputs, Ints, Task, save_array
from noisy_data.storage.photos import PHOTO_SIZES, PHOTOS, Photos

INPUTS, LABELS, IDS, NAMES = InputType.file, "labels.npy", "ids.npy", "names.json"
GROUPS = "groups.npy"
HOLDOUT = "holdout"  # a shard within a shard, which is scored on and never trained on
HOLDOUT_MANIFEST = f"{HOLDOUT}/shard.json"
NAMES_AT_ONCE = 2**16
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


class PhotoManifest(Manifest):
    """Apart from the shard's, so that the same files import to the same shard with or without."""

    FILE: ClassVar[str] = "photos.json"
    KIND: ClassVar[str] = "shard with photos"

    files: dict[str, str]  # name to SHA-256


def checksum_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Shard:
    folder: Path
    manifest: ShardManifest
    photo_files: dict[str, str] = field(default_factory=dict)
    embeddings: Embeddings | None = field(default=None, compare=False, repr=False)

    @property
    def inputs(self) -> NDArray[Any]:
        """The samples as their input type stores them: pixels, a table's values or texts."""
        if self.embeddings is not None:
            return self.embeddings
        kind = self.manifest.task.input_type
        return _loaded(kind.load, self.folder / kind.file, self.manifest.checksum)

    @property
    def photos(self) -> Photos | None:
        return Photos.open(self.folder) if self.photo_files else None

    def originals(self) -> Sequence[Any]:
        """What a backbone reads: RGB images, as large as they were kept, or texts."""
        photos = self.photos
        return self.manifest.task.input_type.originals(self.inputs, photos.jpeg if photos else None)

    @property
    def inputs_checksum(self) -> str:
        """Covers the `originals` alone, so corrected labels leave it as it is."""
        others = (LABELS, IDS, NAMES, GROUPS, HOLDOUT_MANIFEST)
        files = self.manifest.files | self.photo_files
        return checksum_of({name: sha for name, sha in files.items() if name not in others})

    def embedded(self, embeddings: Embeddings) -> "Shard":
        """The same shard with these vectors, samples x features, as its inputs."""
        if embeddings.ndim != 2 or len(embeddings) != self.manifest.size:
            raise ValueError(f"{self.manifest.size} samples cannot have {embeddings.shape} vectors")
        task = self.manifest.task.embedded(embeddings.shape[1])
        manifest = self.manifest.model_copy(update={"task": task})
        return replace(self, manifest=manifest, embeddings=embeddings)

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

    def names_of(self, rows: Iterable[int]) -> list[str]:
        """The `names` of some rows, without holding them all."""
        rows = [int(row) for row in rows]
        if NAMES not in self.manifest.files:
            return [str(row) for row in np.load(self.folder / IDS, mmap_mode="r")[rows]]
        wanted = set(rows)
        with (self.folder / NAMES).open() as file:
            lines = enumerate(islice(file, 1, max(rows, default=0) + 2))
            found = {row: json.loads(line.rstrip(",\n")) for row, line in lines if row in wanted}
        return [found[row] for row in rows]

    @property
    def groups(self) -> Ints | None:
        """A hash of each sample's patient or other group, the same in every shard."""
        return np.load(self.folder / GROUPS) if GROUPS in self.manifest.files else None

    def holdout(self) -> "Shard | None":
        has_one = HOLDOUT_MANIFEST in self.manifest.files
        return open_shard(self.folder / HOLDOUT) if has_one else None


# Each map holds a file descriptor, and a scene may have more shards than a process has those.
@lru_cache(maxsize=128)
def _loaded(load: Callable[[Path], NDArray[Any]], path: Path, checksum: str) -> NDArray[Any]:
    return load(path)


class LazyNames(Sequence[str]):
    """Names that stay on disk until a shard is written."""

    @abstractmethod
    def take(self, rows: Ints) -> Sequence[str]: ...


def names_at(names: Sequence[str], rows: Ints) -> Sequence[str]:
    return names.take(rows) if isinstance(names, LazyNames) else [names[row] for row in rows]


@dataclass(frozen=True)
class Part:
    """The samples of one shard, before they are written."""

    inputs: Inputs
    labels: Ints
    ids: Ints
    names: Sequence[str] | None = None
    photos: Photos | None = None
    groups: Ints | None = None

    def take(self, rows: Ints) -> "Part":
        names = None if self.names is None else names_at(self.names, rows)
        photos = self.photos and self.photos.take(rows)
        groups = None if self.groups is None else self.groups[rows]
        return Part(self.inputs[rows], self.labels[rows], self.ids[rows], names, photos, groups)

    def stored_bytes(self, task: Task) -> int:
        photo_bytes = self.photos.nbytes if self.photos else 0
        return task.input_type.stored_bytes(self.inputs) + photo_bytes


def write_shard(
    folder: Path, task: Task, part: Part, holdout: Part | None = None, name: str = ""
) -> ShardManifest:
    folder.mkdir(exist_ok=True)
    task.input_type.save(folder / task.input_type.file, part.inputs)
    save_array(folder / LABELS, part.labels)
    save_array(folder / IDS, part.ids)
    files = [task.input_type.file, LABELS, IDS]
    if part.photos and part.photos.nbytes:
        part.photos.save(folder)
        PhotoManifest(files={f: sha256_of(folder / f) for f in (PHOTOS, PHOTO_SIZES)}).write(folder)
    if part.names is not None:
        _write_names(folder / NAMES, iter(part.names))
        files.append(NAMES)
    if part.groups is not None:
        save_array(folder / GROUPS, part.groups)
        files.append(GROUPS)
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


def _write_names(path: Path, names: Iterator[str]) -> None:
    """As `json.dump` with `indent=0`, which puts each on a line, but a part at a time."""
    with path.open("w") as file:
        mark = "["
        while part := list(islice(names, NAMES_AT_ONCE)):
            file.write(mark + "\n" + json.dumps(part, separators=(",\n", ":"))[1:-1])
            mark = ","
        file.write("[]" if mark == "[" else "\n]")


def open_shard(folder: Path) -> Shard:
    """Open a shard after checking every byte of it against its checksums."""
    manifest = ShardManifest.read(folder)
    if manifest.checksum != manifest.expected_checksum():
        raise InputError(f"{folder / manifest.FILE} was edited after it was built. {RESTORE}")
    has_photos = any((folder / name).exists() for name in (PHOTOS, PhotoManifest.FILE))
    photo_files = PhotoManifest.read(folder).files if has_photos else {}
    for name, checksum in (manifest.files | photo_files).items():
        check_file(folder / name, checksum, RESTORE)
    return Shard(folder, manifest, photo_files)


def check_file(path: Path, checksum: str, fix: str) -> None:
    try:
        intact = sha256_of(path) == checksum
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {fix}") from error
    if not intact:
        raise InputError(f"{path} does not match its checksum: it was truncated or edited. {fix}")
