"""Finding the runs in the given folders, and the scenes that they trained on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from fed_protocol.run_format import CHECKPOINT, METRICS, RunConfig
from fedsift.reports.material import Run, SceneFacts
from fedsift.sweeps.manifest import CellRecord, SweepManifest
from fedsift_base.errors import InputError, raise_all
from noisy_data.inspection import Inspection
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import ShardManifest


class Gap(NamedTuple):
    """A run that has no result."""

    name: str
    state: str
    detail: str


@dataclass
class Findings:
    runs: list[Run] = field(default_factory=list)  # all that have a round to show
    gaps: list[Gap] = field(default_factory=list)
    scenes: dict[str, SceneFacts] = field(default_factory=dict)  # by checksum
    titles: list[str] = field(default_factory=list)  # of the sweeps


def find(paths: Sequence[Path]) -> Findings:
    if not paths:
        raise InputError("Name at least one run, sweep or folder of runs.")
    finder, problems = _Finder(), []
    for path in paths:
        try:
            finder.add(path)
        except InputError as error:
            problems.append(str(error))
    raise_all(problems)
    return finder.finish()


class _Finder:
    def __init__(self) -> None:
        self._found = Findings()
        self._seen: set[Path] = set()
        self._scene_folders: list[Path] = []

    def add(self, path: Path) -> None:
        scenes = len(self._scene_folders)
        try:
            if not path.is_dir():
                cause = "is a file" if path.exists() else "does not exist"
                raise InputError(f"{path} {cause}. Pass the folder of a run or a sweep.")
            folders = list(self._walk(path, set()))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        if not folders and len(self._scene_folders) == scenes:
            raise InputError(f"{path} holds no run. Pass the folder of a run or a sweep.")
        for folder in folders:
            name = str(Path(path.resolve().name) / folder.relative_to(path))
            try:
                if (folder / SweepManifest.FILE).is_file():
                    self._add_sweep(folder, name)
                else:
                    self._add_run(folder, name)
            except InputError as error:
                if folder == path:
                    raise
                self._found.gaps.append(Gap(name, "unreadable", str(error)))

    def finish(self) -> Findings:
        found = self._found
        if not self._seen and not found.gaps:
            raise InputError("These are scenes, not runs. To draw one: `fedsift inspect --plot`.")
        if not found.runs and not found.scenes:
            reasons = "".join(f"\n  - {': '.join(filter(None, gap))}" for gap in found.gaps[:10])
            raise InputError(f"No run has finished a round, so there is nothing to show.{reasons}")
        wanted = {run.config.scene_checksum for run in found.runs} | set(found.scenes)
        named = [Path(scene) for run in found.runs if (scene := run.config.settings.get("scene"))]
        for folder in dict.fromkeys([*named, *self._scene_folders]):
            # A scene that is gone, damaged or built anew is no reason to lose its runs.
            with suppress(InputError, OSError):
                if (checksum := SceneManifest.read(folder).checksum) in wanted:
                    known = found.scenes.get(checksum)
                    inspection = known.inspection if known else None
                    found.scenes[checksum] = SceneFacts.read(folder, inspection)
                    wanted.remove(checksum)
        found.runs = [
            replace(run, scene=found.scenes.get(run.config.scene_checksum)) for run in found.runs
        ]
        return found

    def _walk(self, folder: Path, visited: set[Path]) -> Iterator[Path]:
        """Yield the runs and sweeps. Hidden folders hold what is not yet whole."""
        if folder.resolve() in visited:
            return
        visited.add(folder.resolve())
        names = {entry.name for entry in folder.iterdir()}
        is_run = RunConfig.FILE in names and names & {METRICS, CHECKPOINT.parts[0]}
        if is_run or SweepManifest.FILE in names:
            yield folder
        elif SceneManifest.FILE in names:
            self._scene_folders.append(folder)
        elif ShardManifest.FILE not in names:
            for name in sorted(names):
                try:
                    if not name.startswith(".") and (folder / name).is_dir():
                        yield from self._walk(folder / name, visited)
                except OSError as error:
                    self._found.gaps.append(Gap(str(folder / name), "unreadable", str(error)))

    def _is_new(self, folder: Path) -> bool:
        is_new = folder.resolve() not in self._seen
        self._seen.add(folder.resolve())
        return is_new

    def _add_run(self, folder: Path, name: str, failure: str = "") -> None:
        if not self._is_new(folder):
            return
        run = Run.read(folder, name)
        if any(run.lines == r.lines for r in self._found.runs if _is_copy(r, run)):
            return
        if run.lines:
            self._found.runs.append(run)
        if not run.is_finished:
            detail = f"{run.progress} rounds. {failure}".strip()
            self._found.gaps.append(Gap(name, "failed" if failure else "unfinished", detail))

    def _add_sweep(self, folder: Path, name: str) -> None:
        """Only the latest grid counts, though the folder may keep runs of earlier ones."""
        manifest = SweepManifest.read(folder)
        if not self._is_new(folder):
            return
        self._found.titles.append(manifest.title)
        for facts in dict.fromkeys(cell.facts for cell in manifest.cells):
            with suppress(OSError, ValidationError):
                inspection = Inspection.model_validate_json((folder / facts).read_bytes())
                self._found.scenes[inspection.checksum] = SceneFacts(inspection)
        for cell in manifest.cells:
            run_name = str(Path(name, cell.run))
            try:
                if (folder / cell.run / RunConfig.FILE).exists():
                    self._add_run(folder / cell.run, run_name, cell.error)
                else:
                    state = "failed" if cell.error else "not started"
                    self._found.gaps.append(Gap(run_name, state, _describe(cell)))
            except InputError as error:
                self._found.gaps.append(Gap(run_name, "unreadable", str(error)))


def _is_copy(one: Run, other: Run) -> bool:
    return one.config.run_id == other.config.run_id


def _describe(cell: CellRecord) -> str:
    given = ", ".join(f"{key}={value}" for key, value in (cell.recipe | cell.settings).items())
    return f"{given}. {cell.error}".strip()
