"""What matters about a run. Runs with equal traits differ only in seed."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from fed_protocol.settings import MOVABLE, Settings
from fedsift.reports.material import Run
from noisy_data.schema.input_types import IMAGES, TABLE

Traits = dict[str, str]
Scalar = str | int | float

UNKNOWN = "unknown"
SETTINGS = Settings().model_dump()
INCIDENTAL = {*MOVABLE, "out", "force", "seed", "threads"} - {"rounds"}
RECIPE = {"samples": "all", "holdout": "0", "split-on": "clean"}
# Traits that only tell runs apart, and are not worth showing where all runs share them.
MARKS = ("noise-table", "data", "test-set", "repeat", "first-planned")
DEFAULTS = {key: str(value) for key, value in SETTINGS.items()} | RECIPE | dict.fromkeys(MARKS, "")
OWN_DATA = (IMAGES, TABLE)  # the seed may draw its test set, so only its outline identifies it
STEP_STRATEGIES = ("chunked", "semi-centralized")
WITHOUT_BATCH_NORM = ("cnn", "mlp", "vgg16")


def traits_of(runs: Sequence[Run]) -> list[Traits]:
    """An option's key is its owner and its name, as in `gce q`."""
    every = [dict.fromkeys(MARKS, "") | _of_scene(run) | _of_training(run) for run in runs]
    _mark_other_sources(runs, every)
    seen = Counter[object]()
    for run, traits in zip(runs, every, strict=True):
        # The same seeds again would pass for another seed, and shrink the deviation.
        same = (*sorted(traits.items()), run.seed, run.config.scene_checksum)
        seen[same] += 1
        traits["repeat"] = str(seen[same]) if seen[same] > 1 else ""
    return every


def _of_scene(run: Run) -> Traits:
    config = run.config
    scored_on = run.evaluated_on or ("test" if run.scene else UNKNOWN)
    traits = {"dataset": config.task.dataset, "scored-on": scored_on}
    if run.scene is None:
        folder = Path(config.settings.get("scene") or "").name
        data = _digest(config.scene_checksum, sorted(config.sizes.items()), config.task)
        return traits | {
            "partition": f"scene {folder}" if folder else "deployment",
            "noise": UNKNOWN,
            "clients": str(len(config.sizes) or UNKNOWN),
            "data": data,
        }
    recipe = {key.replace("_", "-"): value for key, value in run.scene.recipe.items()}
    table = recipe.get("map") or recipe.get("matrix")
    columns = [column.name for column in config.task.columns]
    outline = config.task.classes, columns or config.task.shape, run.scene.inspection.test_size
    return (
        traits
        | RECIPE
        | {key: str(v) for key, v in recipe.items() if key != "seed" and isinstance(v, Scalar)}
        | {key: str(recipe.get(key, UNKNOWN)) for key in ("partition", "noise")}
        | {"clients": str(len(run.scene.inspection.clients))}
        | {"noise-table": _digest(table) if table else ""}
        | {"data": _digest(*outline) if config.task.dataset in OWN_DATA else ""}
    )


def _of_training(run: Run) -> Traits:
    settings = SETTINGS | run.config.settings
    traits = {key: str(value) for key, value in settings.items() if key not in INCIDENTAL}
    for owner in ("strategy", "method"):
        for pair in filter(None, traits.pop(f"{owner}-options").split(",")):
            name, _, value = pair.partition("=")
            traits[f"{traits[owner]} {name}"] = value
    if traits["strategy"] not in STEP_STRATEGIES and ":" not in traits["strategy"]:
        del traits["window"], traits["order"]
    if traits["model"] in WITHOUT_BATCH_NORM:
        del traits["norm"]
    if (weights := Path(traits["init-weights"])).parent != Path():
        traits["init-weights"] = f"{weights.name} ({_digest(str(weights))})"
    has_schedule = (traits["method"], traits["lr-schedule"]) != ("ce", "constant")
    if has_schedule and run.config.horizon != settings["rounds"]:
        traits["first-planned"] = str(run.config.horizon)
    if not run.is_finished:
        traits["rounds"] = run.progress
    return traits


def _mark_other_sources(runs: Sequence[Run], every: Sequence[Traits]) -> None:
    """One recipe gives other data from another copy of a data set, such as a JPEG one."""
    tests, checksums = defaultdict[str, set[str]](set), defaultdict[object, set[str]](set)
    known = [(run.scene, traits) for run, traits in zip(runs, every, strict=True) if run.scene]
    for scene, traits in known:
        tests[traits["dataset"]] |= {scene.test} - {""}
        checksums[str(scene.recipe), traits["clients"], traits["data"]].add(
            scene.inspection.checksum
        )
    for scene, traits in known:
        if len(tests[traits["dataset"]]) > 1 and traits["dataset"] not in OWN_DATA:
            traits["test-set"] = scene.test[:6] or UNKNOWN
        elif len(checksums[str(scene.recipe), traits["clients"], traits["data"]]) > 1:
            traits["data"] = scene.inspection.checksum[:6]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:6]
