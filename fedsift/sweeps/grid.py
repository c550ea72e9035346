"""From a sweep file to its cells."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from natsort import natsorted

from fed_protocol.settings import Settings, read_settings_file
from fedsift.sweeps.cache_keys import REGISTRIES
from fedsift.sweeps.scenes import RECIPE_KEYS, checked_recipe_value
from fedsift_base.errors import InputError, noting, suggest, unknown
from fedsift_base.registry import look_up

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
OptionTypes = dict[tuple[str, str], Any]  # by `method` or `strategy`, and the option's name


@dataclass(frozen=True)
class Choice:
    """One value for each key of a grid, in the command line's spelling."""

    recipe: dict[str, Any]
    settings: dict[str, Any]


def preset_names() -> list[str]:
    return natsorted(file.stem for file in PRESETS.glob("*.toml"))


def find_file(file_or_preset: str | Path) -> Path:
    name, path = str(file_or_preset), Path(file_or_preset).expanduser()
    if path.is_file():
        return path
    if name in preset_names():
        return PRESETS / f"{name}.toml"
    hint = "" if path.suffix else f" {suggest(name, preset_names())}"
    raise InputError(f"'{name}' is neither a sweep file nor a preset.{hint}")


def read_grid(
    file: Path, overrides: Mapping[str, object], problems: list[str]
) -> tuple[str, list[Choice]]:
    """Return the title and the cells. Mistakes are noted and left out, to find the next ones."""
    shared = read_settings_file(file)
    title, tables = shared.pop("title", file.stem), shared.pop("grid", [{}])
    if not isinstance(title, str):
        problems.append("The title must be text in quotes.")
    tables = tables if isinstance(tables, list) else [tables]
    if not tables or not all(isinstance(table, dict) for table in tables):
        problems.append(NOT_FOR_A_FILE["grid"])
        tables = [{}]
    types = _option_types([shared, *tables])
    first, last = _axes(shared, types, problems), _axes(overrides, types, problems)
    grids = [first | _axes(table, types, problems) | last for table in tables]
    _check_datasets(grids, "source" in overrides, problems)
    # A key with no good value is at its default, so that the other keys are still checked.
    grids = [{key: values for key, values in grid.items() if values} for grid in grids]
    count = sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MAX_CELLS:
        raise InputError(f"{file} makes {count:,} cells, and {MAX_CELLS:,} is the most. Split it.")
    choices = [_choice(point) for grid in grids for point in _points(grid)]
    distinct = {repr(sorted((c.recipe | c.settings).items())): c for c in choices}
    return str(title), list(distinct.values())


def _option_types(tables: list[dict[str, Any]]) -> OptionTypes:
    """The type of each option of the methods and strategies that the file names."""
    types: OptionTypes = {}
    for table, kind in product(tables, ("method", "strategy")):
        for name in _listed(table.get(kind, [])):
            with suppress(InputError, AttributeError):  # the cell's own checks will name it
                fields = look_up(kind, str(name), REGISTRIES[kind]).Options.model_fields
                types |= {(kind, option): field.annotation for option, field in fields.items()}
    return types


def _axes(table: Mapping[str, object], types: OptionTypes, problems: list[str]) -> Axes:
    axes: Axes = {}
    known = [key for key in (*RECIPE_KEYS, *DEFAULTS) if key not in NOT_FOR_A_FILE]
    for spelt, given in table.items():
        key = spelt.replace("_", "-")
        if key not in known:
            problems.append(NOT_FOR_A_FILE.get(key) or str(unknown("key", spelt, known)))
            continue
        if key in axes:
            problems.append(f"{key} is given twice, with - and with _. Keep one.")
        values = _values(key, given, types)
        if not values:
            problems.append(f"{key} has an empty list, which makes no cells. Give it a value.")
        axes[key] = []
        for value in values:
            with noting(problems):
                axes[key].append(_checked(key, value))
    return axes


def _values(key: str, given: object, types: OptionTypes) -> list[Any]:
    if key in RECIPE_KEYS:
        return _axis(given, RECIPE_KEYS[key].annotation)
    values: list[Any] = []
    for value in _listed(given):
        if (kind := key.removesuffix("-options")) != key and isinstance(value, dict):
            axes = {k: _axis(v, types.get((kind, k.replace("-", "_")))) for k, v in value.items()}
            values += _points(axes)
        else:
            values.append(value)
    return values


def _axis(given: object, annotation: Any) -> list[Any]:
    """Where one value is a sequence, only a list of lists is an axis."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    if {get_origin(each) or each for each in options} - {NoneType} <= {Sequence, list, tuple}:
        is_axis = isinstance(given, list) and given and all(isinstance(v, list) for v in given)
        return _listed(given) if is_axis else [_listed(given)]
    return _listed(given)


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, list) else [given]


def _points(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _checked(key: str, value: object) -> Any:
    if key in RECIPE_KEYS:
        return checked_recipe_value(key, value)
    if key == "device" and value not in ("auto", "cpu", "cuda"):
        raise InputError(
            f"A sweep shares the GPUs out itself, so device is auto, cpu or cuda, not {value!r}. "
            "Choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    return Settings.parse({key: value}).given()[key]


def _check_datasets(grids: list[Axes], has_source: bool, problems: list[str]) -> None:
    if not all("dataset" in grid for grid in grids):
        problems.append('Every grid needs a data set. Add a line like dataset = "digits".')
    names = sorted({name for grid in grids for name in grid.get("dataset", [])})
    if has_source and len(names) > 1:
        problems.append(
            f"--source gives the files of one data set, and this sweep has {', '.join(names)}. "
            "Set source in each [[grid]] instead."
        )


def _choice(point: dict[str, Any]) -> Choice:
    recipe = {"dataset": FOR_A_BAD_DATASET}
    recipe |= {key: RECIPE_KEYS[key].default for key in ALWAYS_IN_RECIPE}
    settings = {key: DEFAULTS[key] for key in ALWAYS_IN_SETTINGS}
    return Choice(
        recipe | {key: value for key, value in point.items() if key in RECIPE_KEYS},
        settings | {key: value for key, value in point.items() if key in DEFAULTS},
    )
