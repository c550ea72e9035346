"""A folder of imported shards, one for each client, which trains as a scene does."""

from dataclasses import dataclass
from pathlib import Path

from fedsift_base.errors import InputError, noting, raise_all
from noisy_data.schema.agreement import agree
from noisy_data.schema.task import Task
from noisy_data.storage.scene import TEST, SceneManifest, client_folder, scene_checksum
from noisy_data.storage.shard import LABELS, Shard, ShardManifest, open_shard


@dataclass(frozen=True)
class ShardFolder:
    folder: Path
    clients: list[Shard]
    test: Shard | None
    task: Task  # as the clients agree on it
    checksum: str

    def holdouts(self) -> list[Shard]:
        return [held for shard in self.clients if (held := shard.holdout())]


def is_shard_folder(folder: Path) -> bool:
    """One shard by itself counts too."""
    return (
        folder.is_dir() and not (folder / SceneManifest.FILE).exists() and bool(_shards_in(folder))
    )


def client_shard(folder: Path, index: int) -> Path:
    """Where a client's shard lies, in a scene or in a folder of shards."""
    return _clients_in(folder)[index] if is_shard_folder(folder) else client_folder(folder, index)


def open_shard_folder(folder: Path) -> ShardFolder:
    """Check every shard, and that they fit together. The one named `test` is for scoring."""
    problems: list[str] = []
    shards: dict[str, Shard] = {}
    for path in _shards_in(folder):
        with noting(problems):
            shards[path.name] = open_shard(path)
    raise_all(problems + _repeats(shards))
    test = shards.pop(TEST, None)
    if not shards:
        raise InputError(f"{folder} has no client's shard. Import one into {folder / 'NAME'}.")
    tasks = {name: shard.manifest.task for name, shard in shards.items()}
    sizes = [shard.manifest.size for shard in shards.values()]
    task = agree(tasks, sizes, test.manifest.task if test else None)
    checksums = [shard.manifest.checksum for shard in shards.values()]
    checksum = scene_checksum(checksums, test.manifest.checksum if test else "")
    return ShardFolder(folder, list(shards.values()), test, task, checksum)


def _shards_in(folder: Path) -> list[Path]:
    """A shard that lost its manifest counts, so that it is named instead of being left out."""
    if (folder / ShardManifest.FILE).exists():
        return [folder]
    try:
        return sorted(
            path
            for path in folder.iterdir()
            if not path.name.startswith(".")  # an import that is under way
            and any((path / file).exists() for file in (ShardManifest.FILE, LABELS))
        )
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _clients_in(folder: Path) -> list[Path]:
    return [path for path in _shards_in(folder) if path.name != TEST]


def _repeats(shards: dict[str, Shard]) -> list[str]:
    by_inputs: dict[str, Path] = {}
    by_name: dict[str, Path] = {}
    found = []
    for shard in shards.values():
        path, name = shard.folder, shard.manifest.name
        if (first := by_inputs.setdefault(shard.inputs_checksum, path)) != path:
            found.append(f"{first} and {path} hold the same samples. Move one of them out.")
        elif path.name != TEST and (first := by_name.setdefault(name, path)) != path:
            found.append(
                f"{first} and {path} were both imported as '{name}', which names their client. "
                "Import one again, with its present folder as --out."
            )
    return found
