"""Finding the runs in the given folders, and the scenes that they trained on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from fed_protocol import run_format
from fed_protocol.run_format import CHECKPOINT, METRICS, RoundMetrics, RunConfig, Summary
from fedsift.sweeps.manifest import CellRecord, SweepManifest
from fedsift_base.errors import InputError, noting, raise_all
from fedsift_base.files import read_errors
from noisy_data.inspection import Inspection, inspect_folder
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import ShardManifest
from noisy_data.synthesis.truth import TRUTH, TruthManifest


@dataclass(frozen=True)
class SceneFacts:
    inspection: Inspection
    rates: list[float] | None = None  # each client's nominal noise rate
    test: str = ""  # the test shard's checksum, which tells two sources of a data set apart

    @classmethod
    def read(cls, folder: Path, inspection: Inspection | None = None) -> Self:
        """Read a scene or a shard. It is checked, unless its `inspection` is at hand."""
        inspection = inspection or inspect_folder(folder)
        if inspection.recipe is None:
            return cls(inspection)
        rates = TruthManifest.read(folder / TRUTH).rates if (folder / TRUTH).exists() else None
        return cls(inspection, rates, SceneManifest.read(folder).test)

    @property
    def recipe(self) -> dict[str, Any]:
        return self.inspection.recipe or {}

    @property
    def size(self) -> int:
        return sum(client.size for client in self.inspection.clients)

    @property
    def wrong_shares(self) -> list[float] | None:
        """Each client's realised noise rate, if the truth is known."""
        clients = self.inspection.clients
        shares = [c.flipped / max(c.size, 1) for c in clients if c.flipped is not None]
        return shares if len(shares) == len(clients) else None

    @property
    def wrong_share(self) -> float:
        return sum(client.flipped or 0 for client in self.inspection.clients) / max(self.size, 1)


@dataclass(frozen=True)
class Run:
    name: str
    config: RunConfig
    lines: list[RoundMetrics]
    evaluated_on: str  # empty until it is finished
    scene: SceneFacts | None = None
    stored: Summary | None = None  # it has the final model's scores

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        config = RunConfig.read(folder)
        if config.on == run_format.AT_A_CLIENT:
            raise InputError(f"{folder} is a client's copy, without scores. Use the coordinator's.")
        if not all(isinstance(config.settings.get(key), int) for key in ("rounds", "seed")):
            raise InputError(f"{folder / config.FILE} lacks settings. Restore it from a copy.")
        # The summary is read first: it is written last, so the metrics cannot be behind it.
        summary = Summary.read(folder) if (folder / Summary.FILE).exists() else None
        lines = _read_lines(folder / METRICS)
        if summary and len(lines) < summary.rounds:
            raise InputError(f"{folder / METRICS} lacks rounds. Restore it from a copy.")
        # A run that is being extended still has its earlier summary.
        if summary and summary.rounds == len(lines) == config.settings["rounds"]:
            return cls(name, config, lines, summary.evaluated_on, stored=summary)
        return cls(name, config, lines, "")

    @property
    def is_finished(self) -> bool:
        return bool(self.evaluated_on)

    @property
    def seed(self) -> int:
        return int(self.config.settings["seed"])

    @property
    def progress(self) -> str:
        return f"{len(self.lines)} of {self.config.settings['rounds']}"

    @cached_property
    def summary(self) -> Summary:
        return self.stored or run_format.summarise(self.lines, self.evaluated_on)


def _read_lines(path: Path) -> list[RoundMetrics]:
    """A last line without its end is still being written, or was cut off by a crash."""
    with read_errors(path):
        texts = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
    damaged = InputError(f"{path} is damaged. Restore it from a copy.")
    lines = []
    for text in filter(bytes.strip, texts):
        try:
            lines.append(RoundMetrics.model_validate_json(text))
        except ValidationError as error:
            if text.endswith(b"\n"):
                raise damaged from error
    if any(line.round != at or not 0 <= line.accuracy <= 1 for at, line in enumerate(lines, 1)):
        raise damaged
    return lines


class MissingResult(NamedTuple):
    """A run that has no result."""

    name: str
    state: str
    detail: str


@dataclass
class Results:
    runs: list[Run] = field(default_factory=list)  # all that have a round to show
    missing: list[MissingResult] = field(default_factory=list)
    scenes: dict[str, SceneFacts] = field(default_factory=dict)  # by checksum
    titles: list[str] = field(default_factory=list)  # of the sweeps
    _seen: set[Path] = field(default_factory=set)
    _scene_folders: list[Path] = field(default_factory=list)

    def add(self, path: Path) -> None:
        scenes = len(self._scene_folders)
        with read_errors(path):
            if not path.is_dir():
                cause = "is a file" if path.exists() else "does not exist"
                raise InputError(f"{path} {cause}. Pass the folder of a run or a sweep.")
            folders = list(self._walk(path, set()))
        if not folders and len(self._scene_folders) == scenes:
            raise InputError(f"{path} holds no run. Pass the folder of a run or a sweep.")
        for folder in folders:
            name = str(Path(path.resolve().name) / folder.relative_to(path))
            with nullcontext() if folder == path else self._listed_if_unreadable(name):
                if (folder / SweepManifest.FILE).is_file():
                    self._add_sweep(folder, name)
                else:
                    self._add_run(folder, name)

    def check_not_empty(self) -> None:
        if not self._seen and not self.missing:
            raise InputError("These are scenes, not runs. To draw one: `fedsift inspect --plot`.")
        if not self.runs and not self.scenes:
            reasons = "".join(f"\n  - {': '.join(filter(None, run))}" for run in self.missing[:10])
            raise InputError(f"No run has finished a round, so there is nothing to show.{reasons}")

    def attach_scenes(self) -> None:
        wanted = {run.config.scene_checksum for run in self.runs} | set(self.scenes)
        named = [Path(scene) for run in self.runs if (scene := run.config.settings.get("scene"))]
        for folder in dict.fromkeys([*named, *self._scene_folders]):
            # A scene that is gone, damaged or built anew is no reason to lose its runs.
            with suppress(InputError, OSError):
                if (checksum := SceneManifest.read(folder).checksum) in wanted:
                    known = self.scenes[checksum].inspection if checksum in self.scenes else None
                    self.scenes[checksum] = SceneFacts.read(folder, known)
                    wanted.remove(checksum)
        self.runs = [replace(r, scene=self.scenes.get(r.config.scene_checksum)) for r in self.runs]

    @contextmanager
    def _listed_if_unreadable(self, name: str) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self.missing.append(MissingResult(name, "unreadable", str(error)))

    def _walk(self, folder: Path, visited: set[Path]) -> Iterator[Path]:
        """Yield the runs and sweeps. Hidden folders hold what is not yet whole."""
        if not _is_first_visit(folder, visited):
            return
        names = {entry.name for entry in folder.iterdir()}
        is_run = RunConfig.FILE in names and names & {METRICS, CHECKPOINT.parts[0]}
        if is_run or SweepManifest.FILE in names:
            yield folder
        elif SceneManifest.FILE in names:
            self._scene_folders.append(folder)
        elif ShardManifest.FILE not in names:
            for name in sorted(names):
                with self._listed_if_unreadable(str(folder / name)):
                    if not name.startswith(".") and (folder / name).is_dir():
                        yield from self._walk(folder / name, visited)

    def _add_run(self, folder: Path, name: str, failure: str = "") -> None:
        if not _is_first_visit(folder, self._seen):
            return
        run = Run.read(folder, name)
        if any(r.config.run_id == run.config.run_id and r.lines == run.lines for r in self.runs):
            return  # a copy
        if run.lines:
            self.runs.append(run)
        if not run.is_finished:
            detail = f"{run.progress} rounds. {failure}".strip()
            self.missing.append(MissingResult(name, "failed" if failure else "unfinished", detail))

    def _add_sweep(self, folder: Path, name: str) -> None:
        """Only the latest grid counts, though the folder may keep runs of earlier ones."""
        manifest = SweepManifest.read(folder)
        if not _is_first_visit(folder, self._seen):
            return
        self.titles.append(manifest.title)
        for facts in dict.fromkeys(cell.facts for cell in manifest.cells):
            with suppress(OSError, ValidationError):
                inspection = Inspection.model_validate_json((folder / facts).read_bytes())
                self.scenes[inspection.checksum] = SceneFacts(inspection)
        for cell in manifest.cells:
            run_name = str(Path(name, cell.run))
            with self._listed_if_unreadable(run_name):
                if (folder / cell.run / RunConfig.FILE).exists():
                    self._add_run(folder / cell.run, run_name, cell.error)
                else:
                    state = "failed" if cell.error else "not started"
                    self.missing.append(MissingResult(run_name, state, _describe(cell)))


def load_results(paths: Sequence[Path]) -> Results:
    """Read the runs in `paths`, each a run, a sweep, a scene or a folder with some below it.

    A damaged run is refused if it is named, and listed as missing if it is only found.
    """
    if not paths:
        raise InputError("Name at least one run, sweep or folder of runs.")
    results, problems = Results(), list[str]()
    for path in paths:
        with noting(problems):
            results.add(path)
    raise_all(problems)
    results.check_not_empty()
    results.attach_scenes()
    return results


def _is_first_visit(folder: Path, visited: set[Path]) -> bool:
    is_first = folder.resolve() not in visited
    visited.add(folder.resolve())
    return is_first


def _describe(cell: CellRecord) -> str:
    given = ", ".join(f"{key}={value}" for key, value in (cell.recipe | cell.settings).items())
    return f"{given}. {cell.error}".strip()
