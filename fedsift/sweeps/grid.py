"""From a sweep file to its cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from fed_protocol.settings import Settings, read_settings_file
from fedsift.sweeps import recipes
from fedsift.sweeps.problems import Problems
from fedsift_base.errors import InputError, suggest, unknown

PRESETS = Path(__file__).with_name("presets")
MAX_CELLS = 20_000
DEFAULTS = Settings().model_dump()
FOR_A_BAD_DATASET = "cifar10"  # never built: the other keys are checked against its form
ALWAYS_IN_RECIPE = ("partition", "noise", "seed")
ALWAYS_IN_SETTINGS = ("strategy", "method", "rounds", "seed")
NOT_FOR_A_FILE = {
    "scene": "A sweep builds its own scenes. Give dataset, partition and noise instead of scene.",
    "out": "A sweep file cannot set out. Pass --out.",
    "force": "A sweep file cannot set force. To run a cell again, delete its run folder.",
    "title": "The title belongs at the top of the file, above the first [[grid]].",
    "grid": "Write each grid as a table headed [[grid]], and none inside another.",
}

Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class Choice:
    """One value for each key of a grid, in the command line's spelling."""

    recipe: dict[str, Any]
    settings: dict[str, Any]


def preset_names() -> list[str]:
    names = (file.stem for file in PRESETS.glob("*.toml"))
    return sorted(names, key=lambda name: (name.rstrip("0123456789"), len(name), name))


def find_file(file_or_preset: str | Path) -> Path:
    name, path = str(file_or_preset), Path(file_or_preset).expanduser()
    if path.is_file():
        return path
    if name in preset_names():
        return PRESETS / f"{name}.toml"
    hint = "" if path.suffix else f" {suggest(name, preset_names())}"
    raise InputError(f"'{name}' is neither a sweep file nor a preset.{hint}")


def read_grid(
    file: Path, overrides: Mapping[str, object], problems: Problems
) -> tuple[str, list[Choice]]:
    """Return the title and the cells. Mistakes are noted and left out, to find the next ones."""
    shared = read_settings_file(file)
    title, tables = shared.pop("title", file.stem), shared.pop("grid", [{}])
    if not isinstance(title, str):
        problems.add("The title must be text in quotes.")
    tables = tables if isinstance(tables, list) else [tables]
    if not tables or not all(isinstance(table, dict) for table in tables):
        problems.add(NOT_FOR_A_FILE["grid"])
        tables = [{}]
    first, last = _axes(shared, problems), _axes(overrides, problems)
    grids = [first | _axes(table, problems) | last for table in tables]
    _check_datasets(grids, "source" in overrides, problems)
    # A key with no good value is at its default, so that the other keys are still checked.
    grids = [{key: values for key, values in grid.items() if values} for grid in grids]
    count = sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MAX_CELLS:
        raise InputError(f"{file} makes {count:,} cells, and {MAX_CELLS:,} is the most. Split it.")
    choices = [_choice(point) for grid in grids for point in _points(grid)]
    distinct = {repr(sorted((c.recipe | c.settings).items())): c for c in choices}
    return str(title), list(distinct.values())


def _axes(table: Mapping[str, object], problems: Problems) -> Axes:
    axes: Axes = {}
    known = [key for key in (*recipes.KEYS, *DEFAULTS) if key not in NOT_FOR_A_FILE]
    for spelt, given in table.items():
        key = spelt.replace("_", "-")
        if key not in known:
            problems.add(NOT_FOR_A_FILE.get(key) or str(unknown("key", spelt, known)))
            continue
        if key in axes:
            problems.add(f"{key} is given twice, with - and with _. Keep one.")
        values = _values(key, given)
        if not values:
            problems.add(f"{key} has an empty list, which makes no cells. Give it a value.")
        axes[key] = []
        for value in values:
            with problems.noting():
                axes[key].append(_checked(key, value))
    return axes


def _values(key: str, given: object) -> list[Any]:
    if recipes.takes_a_list(key):  # then only a list of lists is an axis
        is_axis = isinstance(given, list) and given and all(isinstance(v, list) for v in given)
        return _listed(given) if is_axis else [_listed(given)]
    values: list[Any] = []
    for value in _listed(given):
        is_table = key.endswith("-options") and isinstance(value, dict)
        values += _points({k: _listed(v) for k, v in value.items()}) if is_table else [value]
    return values


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, list) else [given]


def _points(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _checked(key: str, value: object) -> Any:
    if key in recipes.KEYS:
        return recipes.checked(key, value)
    if key == "device" and value not in ("auto", "cpu", "cuda"):
        raise InputError(
            f"A sweep shares the GPUs out itself, so device is auto, cpu or cuda, not {value!r}. "
            "Choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    return Settings.parse({key: value}).given()[key]


def _check_datasets(grids: list[Axes], has_source: bool, problems: Problems) -> None:
    if not all("dataset" in grid for grid in grids):
        problems.add('Every grid needs a data set. Add a line like dataset = "digits".')
    names = sorted({name for grid in grids for name in grid.get("dataset", [])})
    if has_source and len(names) > 1:
        problems.add(
            f"--source gives the files of one data set, and this sweep has {', '.join(names)}. "
            "Set source in each [[grid]] instead."
        )


def _choice(point: dict[str, Any]) -> Choice:
    recipe = {"dataset": FOR_A_BAD_DATASET}
    recipe |= {key: recipes.KEYS[key].default for key in ALWAYS_IN_RECIPE}
    settings = {key: DEFAULTS[key] for key in ALWAYS_IN_SETTINGS}
    return Choice(
        recipe | {key: value for key, value in point.items() if key in recipes.KEYS},
        settings | {key: value for key, value in point.items() if key in DEFAULTS},
    )
