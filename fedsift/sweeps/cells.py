"""A sweep's cells: each checked as a run would be, and given its key, state and cost."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
from torch.utils.flop_counter import FlopCounterMode

from fed_protocol.run_format import RunConfig, Summary
from fed_protocol.settings import Settings
from fedsift.sweeps.cache_keys import code_fingerprint, folder_name, settings_in_key
from fedsift.sweeps.grid import Choice
from fedsift.sweeps.manifest import RUNS, CellRecord, rounds_done, summary_of
from fedsift.sweeps.scenes import KnownScene, SceneStore
from fedsift_base.errors import InputError, noting
from fedsift_base.registry import is_import_path, look_up
from noisy_data.schema.input_types import IMAGES
from noisy_data.schema.task import Task
from noisy_learning.methods import METHODS
from noisy_learning.models import MODELS
from server_app.runner.preflight import Federation, Plan, make_plan

PASSES = 3  # a backward pass costs two forward ones
# Data that none of our methods or augmentations refuses.
ROOMY = Task(dataset=IMAGES, classes=("a", "b"), shape=(224, 224, 3), mean=(0,) * 3, std=(1,) * 3)
STEPWISE_COST = 1.4  # small chunks take longer than whole batches: docs/performance.md


@dataclass(frozen=True)
class Resolved:
    settings: Settings  # with no default left open
    flops_a_sample: float
    stepwise: bool


class Checker:
    """Cells that differ only in their seed, partition or noise are checked once."""

    def __init__(self, problems: list[str], *, dry_run: bool) -> None:
        self._problems = problems
        self._dry_run = dry_run
        self._seen: dict[object, Resolved | None] = {}

    def resolve(self, given: dict[str, Any], scene: KnownScene) -> Resolved | None:
        """Return None if the settings are refused, or if that takes the scene to tell."""
        # The cells may run where there is a GPU, and this machine have none.
        neutral = Settings.parse(given | {"seed": 0, "device": "cpu"})
        key = repr(neutral.given()), scene.task, scene.clients, scene.is_built
        if key not in self._seen:
            self._seen[key] = None
            with noting(self._problems):
                self._seen[key] = self._check(neutral, scene)
        if (found := self._seen[key]) is None:
            return None
        own = {"seed": given["seed"], "device": given.get("device", "auto")}
        return replace(found, settings=found.settings.changed(own))

    def _check(self, settings: Settings, scene: KnownScene) -> Resolved | None:
        if settings.fine_tune:
            raise InputError(
                "A sweep cannot fine-tune: a probe is for one scene. Use `fedsift run`."
            )
        if file := settings.weights_file():
            if not file.expanduser().is_file():
                self._problems.append(f"The init-weights file {file} does not exist.")
                return None
            settings = settings.changed({"init-weights": file.expanduser().resolve()})
        if folder := settings.backbone_folder():
            settings = settings.changed({"backbone": folder})
        # A user's method may look at what a placeholder lacks, such as the classes' names.
        can_wait = is_import_path(settings.method) and not (scene.is_built or self._dry_run)
        if scene.task is None or can_wait:
            _check_without_data(settings, scene.clients)
            return None
        # A plan with a run id is a resumed run's, which fetches and reads no first weights.
        run_id = "" if file or (scene.is_built and not self._dry_run) else "check"
        plan = _plan(settings, scene.task, scene.clients, run_id)
        return Resolved(plan.job.settings, _flops_a_sample(plan), plan.job.stepwise)


def _plan(settings: Settings, task: Task, clients: int, run_id: str) -> Plan:
    return make_plan(settings, run_id, gather=lambda: Federation(task, clients, None, ""))


def _check_without_data(settings: Settings, clients: int) -> None:
    """Find the mistakes that no data could put right."""
    if settings.model != "auto":
        look_up("model", settings.model, MODELS)
    if is_import_path(settings.method):  # it may refuse any data but its own
        look_up("method", settings.method, METHODS)
        settings = settings.changed({"method": "ce", "method-options": ""})
    if not (settings.backbone or settings.model == "linear" or settings.strategy == "lbfgs"):
        _plan(settings.changed({"model": "cnn", "init-weights": "random"}), ROOMY, clients, "check")


def _flops_a_sample(plan: Plan) -> float:
    inputs = torch.zeros(2, *plan.job.blueprint().shape)
    counter = FlopCounterMode(display=False)
    with torch.no_grad(), torch.random.fork_rng(devices=[]), counter:
        plan.network.module.eval()(inputs.contiguous(memory_format=torch.channels_last))
    return PASSES * max(counter.get_total_flops() / len(inputs), 2 * len(plan.network.parameters))


@dataclass(frozen=True)
class CellStatus:
    """One cell of a sweep, as `sweep` returns it."""

    recipe: dict[str, Any]  # its scene's, in the sweep file's spelling
    settings: dict[str, Any]  # the run settings that the file gives
    state: Literal["new", "started", "failed", "finished"]
    rounds_done: int
    samples: int | None  # seen over all its rounds; None until a user's own data has been built
    flops: float | None  # likewise; for one pass forwards and backwards over each
    run: Path | None  # None until its scene has been built
    summary: Summary | None  # None until it has finished


@dataclass(frozen=True)
class Cell:
    choice: Choice
    scene: KnownScene
    resolved: Resolved | None
    run: str  # relative to the sweep's folder

    @property
    def settings(self) -> Settings:
        return self.resolved.settings if self.resolved else Settings.parse(self.choice.settings)

    def record(self) -> CellRecord:
        return CellRecord(run=self.run, facts=self.scene.facts, **vars(self.choice))

    def status(self, sweep: Path | None, *, failed: bool = False) -> CellStatus:
        has_key, s = self.resolved and self.scene.checksum, self.settings
        run = sweep / self.run if sweep and has_key else None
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
    choices: list[Choice], store: SceneStore, checker: Checker, problems: list[str]
) -> list[Cell]:
    cells = []
    fingerprint = cache(code_fingerprint)
    for choice in choices:
        with noting(problems):
            scene = store.look_up(choice.recipe)
            resolved = checker.resolve(choice.settings, scene)
            keys: list[object] = [[scene.name, choice.settings]]  # until both are known
            if resolved and scene.checksum:
                code = fingerprint(resolved.settings.changed({"seed": 0}))
                # Release 0.1.0 counted `tensorboard`, so a run may lie under either value.
                keys = [
                    [settings_in_key(resolved.settings) | {"tensorboard": on}, scene.checksum, code]
                    for on in (False, True)
                ]
            words = choice.settings["strategy"], choice.settings["method"]
            runs = [f"{RUNS}/{folder_name(words, key)}" for key in keys]
            done = [rounds_done(store.sweep / run) if store.sweep else 0 for run in runs]
            cells.append(Cell(choice, scene, resolved, runs[done.index(max(done))]))
    return cells


def note_extended_runs(cells: list[Cell], sweep: Path, problems: list[str]) -> None:
    """`fedsift resume --rounds` turns a cell's run into another experiment."""
    for cell in cells:
        with suppress(InputError):
            rounds = RunConfig.read(sweep / cell.run).settings.get("rounds")
            if rounds != cell.settings.rounds:
                problems.append(
                    f"{sweep / cell.run} was resumed with {rounds} rounds, and its cell has "
                    f"{cell.settings.rounds}. Move it out of the sweep's folder."
                )
