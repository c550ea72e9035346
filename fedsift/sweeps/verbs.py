"""The verb for sweeps."""

from collections.abc import Sequence
from pathlib import Path

from fedsift.sweeps.cells import Cell, CellStatus, Checker, note_extended_runs, plan_cells
from fedsift.sweeps.grid import find_file, read_grid
from fedsift.sweeps.launcher import check_reachable, host_and_port, names_by_run, run_cells
from fedsift.sweeps.manifest import SweepFolder
from fedsift.sweeps.naming import describe
from fedsift.sweeps.scenes import SceneStore
from fedsift_base.errors import InputError, RunError, noting, raise_all
from fedsift_base.files import write_errors
from fedsift_base.registry import search_current_folder
from noisy_data.datasets import SourceError
from noisy_learning.training.devices import resolve_device

MAX_WORKERS = 1024
MOST_FAILURES_LISTED = 10


def sweep(
    file_or_preset: str | Path,
    *,
    out: str | Path | None = None,
    source: str | Path | None = None,
    rounds: int | None = None,
    seeds: Sequence[int] | None = None,
    ray_address: str | None = None,
    workers: int = 0,
    dry_run: bool = False,
) -> list[CellStatus]:
    """Run the cells of a TOML grid that `out` does not hold yet, and return them all.

    Args:
        file_or_preset: A sweep file, or a preset's name such as `quick`.
        out: The sweep's folder: a new one, or one to go on with. A dry run needs none.
        source: The data set's files, instead of a download.
        rounds: Replaces the file's rounds in every cell.
        seeds: Replace the file's seeds.
        ray_address: HOST:PORT of a Ray cluster that this machine is part of.
        workers: The most cells at once; 0 fills the cores and GPUs.
        dry_run: Only return each cell's state and cost. Nothing is written or downloaded.

    Raises:
        InputError: Before any training, with every mistake in its `problems`.
        RunError: At the end, if a cell has failed. The others have finished.

    Example:
        for cell in fedsift.sweep("quick", out="runs/quick", seeds=[1]):
            print(cell.recipe["noise"], cell.settings["method"], cell.summary.accuracy)
    """
    search_current_folder()
    problems: list[str] = []
    overrides = {
        "source": source and str(source),
        "rounds": rounds,
        "seed": list(seeds) if isinstance(seeds, Sequence) else seeds,
    }
    given = {key: value for key, value in overrides.items() if value is not None}
    title, choices = read_grid(find_file(file_or_preset), given, problems)
    path = Path(out).resolve() if out else None
    store, checker = SceneStore(path), Checker(problems, dry_run=dry_run)
    cells = plan_cells(choices, store, checker, problems)
    _check_place(cells, ray_address, workers, problems, dry_run=dry_run)
    folder = None
    with noting(problems):
        folder = SweepFolder(path) if path else None
    if path:
        note_extended_runs(cells, path, problems)
    elif not dry_run:
        problems.append("No folder was given for the sweep. Pass --out.")
    raise_all(problems)
    if dry_run or folder is None:
        errors = folder.errors() if folder else {}
        return [cell.status(path, failed=cell.run in errors) for cell in cells]

    with write_errors(folder.path, RunError), folder.locked():
        if folder.manifest is None:  # an earlier grid's stays until this one is known to work
            folder.list_cells(title, [cell.record() for cell in cells])
        _provide_scenes(cells, store, folder.path, problems)
        cells = plan_cells(choices, store, checker, problems)
        note_extended_runs(cells, folder.path, problems)
        raise_all(problems)
        folder.list_cells(title, [cell.record() for cell in cells])
        run_cells(cells, folder, ray_address, workers)
    _raise_failures(cells, folder)
    return [cell.status(path) for cell in cells]


def _check_place(
    cells: list[Cell], address: str | None, workers: int, problems: list[str], *, dry_run: bool
) -> None:
    if not (isinstance(workers, int) and 0 <= workers <= MAX_WORKERS):
        problems.append(f"--workers must be from 0 to {MAX_WORKERS:,}, but got {workers!r}.")
    with noting(problems):
        if address is not None:
            (host_and_port if dry_run else check_reachable)(address)
        elif not dry_run and any(cell.settings.device == "cuda" for cell in cells):
            resolve_device("cuda")


def _provide_scenes(cells: list[Cell], store: SceneStore, out: Path, problems: list[str]) -> None:
    """Build the scenes that unfinished cells need."""
    needed = {c.scene.name: c.choice.recipe for c in cells if not c.status(out).summary}
    unreadable = set()
    for recipe in needed.values():
        if (data := (recipe["dataset"], recipe.get("source"))) in unreadable:
            continue
        try:
            store.provide(recipe)
        except SourceError as error:  # a download that fails would fail for each scene
            unreadable.add(data)
            problems += error.problems
        except InputError as error:
            scene = describe(recipe, ["dataset", "partition", "noise"])
            problems += [f"Cannot build {scene}: {problem}" for problem in error.problems]
    raise_all(problems)


def _raise_failures(cells: list[Cell], folder: SweepFolder) -> None:
    names, errors = names_by_run(cells), folder.errors()
    if errors:
        lines = [f"{names[run]}: {error.splitlines()[0]}" for run, error in errors.items()]
        heading = (
            f"{len(errors)} of {len(names)} cell(s) failed, and the rest have finished. sweep.json "
            "has each error. Run the sweep again to retry them."
        )
        raise RunError("\n  - ".join([heading, *lines[:MOST_FAILURES_LISTED]]))
