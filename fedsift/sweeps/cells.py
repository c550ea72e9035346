"""Each cell's key, state and cost."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from fed_protocol.run_format import METRICS, RunConfig, Summary, is_run
from fed_protocol.settings import Settings
from fedsift.sweeps.checks import Checker, Resolved
from fedsift.sweeps.fingerprints import code_fingerprint
from fedsift.sweeps.grid import Choice
from fedsift.sweeps.problems import Problems
from fedsift.sweeps.recipes import folder_name
from fedsift.sweeps.scene_store import KnownScene, SceneStore
from fedsift_base.errors import InputError
from noisy_data.storage.shard import checksum_of

RUNS = "runs"
# They change nothing in a result. The scene and a weights file count by their content.
NOT_IN_KEY = {"scene", "out", "force", "grid", "workers", "timeout"}
STEPWISE_COST = 1.4  # small chunks take longer than whole batches: docs/performance.md


@dataclass(frozen=True)
class CellStatus:
    """One cell of a sweep."""

    recipe: dict[str, Any]
    settings: dict[str, Any]
    state: Literal["new", "started", "failed", "finished"]
    rounds_done: int
    samples: int | None  # seen over all its rounds; None until a user's own data has been built
    flops: float | None  # likewise; for one pass forwards and backwards over each
    run: Path | None  # None until its scene has been built
    summary: Summary | None


@dataclass(frozen=True)
class Cell:
    choice: Choice
    scene: KnownScene
    resolved: Resolved | None
    code: str  # the fingerprint of what its settings name
    run: str  # relative to the sweep's folder

    @property
    def has_key(self) -> bool:
        return bool(self.resolved and self.scene.checksum)

    @property
    def settings(self) -> Settings:
        return self.resolved.settings if self.resolved else Settings.parse(self.choice.settings)

    def status(self, sweep: Path | None, *, failed: bool = False) -> CellStatus:
        run, s = sweep / self.run if sweep and self.has_key else None, self.settings
        summary, done = (summary_of(run), rounds_done(run)) if run else (None, 0)
        passes = s.rounds * s.local_epochs * s.fraction
        samples = round(self.scene.samples * passes) if self.scene.samples else None
        return CellStatus(
            recipe=self.choice.recipe,
            settings=self.choice.settings,
            state="finished" if summary else "failed" if failed else "started" if done else "new",
            rounds_done=done,
            samples=samples,
            flops=samples * self.resolved.flops_a_sample if samples and self.resolved else None,
            run=run,
            summary=summary,
        )

    def work_left(self, sweep: Path) -> float:
        """In no unit: it only ranks cells."""
        status, is_stepwise = self.status(sweep), self.resolved and self.resolved.stepwise
        share_left = 1 - status.rounds_done / self.settings.rounds
        return (status.flops or 0) * share_left * (STEPWISE_COST if is_stepwise else 1)


def plan_cells(
    choices: list[Choice], store: SceneStore, checker: Checker, problems: Problems
) -> list[Cell]:
    cells = []
    fingerprint = cache(code_fingerprint)
    for choice in choices:
        with problems.noting():
            scene = store.look_up(choice.recipe)
            resolved, code = checker.resolve(choice.settings, scene), ""
            key = checksum_of([scene.name, choice.settings])  # stands in until both are known
            if resolved and scene.checksum:
                code = fingerprint(resolved.settings.changed({"seed": 0}))
                key = _key(resolved.settings, scene.checksum, code)
            words = choice.settings["strategy"], choice.settings["method"]
            cells.append(Cell(choice, scene, resolved, code, f"{RUNS}/{folder_name(words, key)}"))
    return cells


def _key(settings: Settings, scene_checksum: str, code: str) -> str:
    left_out = NOT_IN_KEY | ({"init_weights"} if settings.weights_file() else set())
    return checksum_of([settings.model_dump(exclude=left_out), scene_checksum, code])


def note_extended_runs(cells: list[Cell], sweep: Path, problems: Problems) -> None:
    """`fedsift resume --rounds` turns a cell's run into another experiment."""
    for cell in cells:
        with suppress(InputError):
            rounds = RunConfig.read(sweep / cell.run).settings.get("rounds")
            if rounds != cell.settings.rounds:
                problems.add(
                    f"{sweep / cell.run} was resumed with {rounds} rounds, and its cell has "
                    f"{cell.settings.rounds}. Move it out of the sweep's folder."
                )


def summary_of(run: Path) -> Summary | None:
    try:
        return Summary.read(run)
    except InputError:
        return None


def rounds_done(run: Path) -> int:
    try:
        return (run / METRICS).read_bytes().count(b"\n") if is_run(run) else 0
    except OSError:
        return 0
