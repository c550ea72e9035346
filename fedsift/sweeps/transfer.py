"""Run folders as bytes, between the driver and a node that shares no disk with it."""

from collections.abc import Mapping
from pathlib import Path

from fed_protocol.run_format import CHECKPOINT, CLIENT_STATES, LOCK, METRICS, RunConfig, is_run
from fedsift_base.errors import RunError
from fedsift_base.files import staged_folder, write_whole

Files = dict[str, bytes]

# After all others, in the order in which a run commits them: a kill in between does no harm.
LAST = (METRICS, CHECKPOINT.as_posix(), "summary.json")


def files_in(folder: Path) -> dict[str, Path]:
    found = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*"))}
    return {
        name: file
        for name, file in found.items()
        if file.is_file() and name != LOCK.as_posix() and not file.name.startswith(".")
    }


def pack(run: Path) -> Files:
    """Return nothing for a run that never began."""
    files = files_in(run) if is_run(run) else {}
    return {name: file.read_bytes() for name, file in files.items()}


def unpack(files: Mapping[str, bytes | memoryview], folder: Path) -> None:
    for name, content in files.items():
        if not (file := folder / name).resolve().is_relative_to(folder.resolve()):
            raise RunError(f"The file {name} would lie outside {folder}.")
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, bytes(content))


def merge_run(files: Files, run: Path, scene: Path, weights: Path | None) -> None:
    """Bring `run` up to date with a node's copy, as if it had been trained where it lies."""
    config = RunConfig.model_validate_json(files[RunConfig.FILE])
    paths = {"scene": scene, "out": run} | ({"init-weights": weights} if weights else {})
    settings = config.settings | {key: str(path) for key, path in paths.items()}
    ours = config.model_copy(update={"settings": settings}).model_dump_json(indent=2)
    files = {name: files[name] for name in sorted(files, key=_write_order)}
    files[RunConfig.FILE] = f"{ours}\n".encode()
    if not is_run(run):
        with staged_folder(run) as staging:
            unpack(files, staging)
        return
    unpack(files, run)
    for name, file in files_in(run).items():
        if name not in files and file.is_relative_to(run / CLIENT_STATES):
            file.unlink()


def _write_order(name: str) -> int:
    return LAST.index(name) if name in LAST else -1
