"""A sweep's scenes: their recipes, which are `build`'s arguments, and each built once."""

import filecmp
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from inspect import signature
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from fedsift.api.inspecting import inspect
from fedsift.api.scenes import build
from fedsift.sweeps.cache_keys import RELEASED, data_fingerprint, folder_name
from fedsift.sweeps.manifest import FACTS, SCENES
from fedsift_base.errors import InputError, suggest
from fedsift_base.events import log
from fedsift_base.files import write_whole
from noisy_data.datasets import SOURCES
from noisy_data.inspection import Inspection
from noisy_data.schema.task import Task
from noisy_data.storage.scene import TEST
from noisy_data.storage.shard import INPUTS, ShardManifest
from noisy_data.synthesis.recipe import MAX_CLIENTS, Recipe

RECIPE_KEYS = {
    name.replace("_", "-"): parameter
    for name, parameter in signature(build, eval_str=True).parameters.items()
    if name not in ("out", "force")
}
PARSED = [name.replace("_", "-") for name in signature(Recipe.parse).parameters]
GREY, COLOUR = (28, 28, 1), (32, 32, 3)
# Training samples, classes and shape, to check and cost a sweep without the data set's files.
PUBLISHED = {
    "digits": (1433, 10, (8, 8, 1)),
    "mnist": (60_000, 10, GREY),
    "fashion-mnist": (60_000, 10, GREY),
    "svhn": (73_257, 10, COLOUR),
    "cifar10": (50_000, 10, COLOUR),
    "cifar100": (50_000, 100, COLOUR),
    "cifar10n": (50_000, 10, COLOUR),
    "cifar100n": (50_000, 100, COLOUR),
    "clothing1m": (64_000, 14, (256, 256, 3)),
    "webvision": (65_944, 50, (320, 320, 3)),
}


def checked_recipe_value(key: str, value: object) -> Any:
    """Return the value, if it is good whatever the other keys are."""
    try:
        typed = TypeAdapter(RECIPE_KEYS[key].annotation).validate_python(value, strict=True)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].replace("Input should", "it must")
        raise InputError(f"Bad {key}={value!r}: {cause}.") from None
    if typed == "":
        raise InputError(f"{key} is empty. Give it a value, or leave it out.")
    if key in PARSED:
        _parsed({key: typed} | ({"clients": 1} if key.endswith("samples") else {}))
    if (path := _path(key, typed)) and not path.exists():
        hint = f" {suggest(typed, SOURCES)}" if key == "dataset" else ""
        known = "a known data set or " if key == "dataset" else ""
        raise InputError(f"The {key} '{typed}' is not {known}a file or folder.{hint}")
    return typed


def scene_name(recipe: Mapping[str, Any], fingerprint: Callable[[Path], str]) -> str:
    """A folder name that changes with the recipe and its files, but not with spelling."""
    parsed = _parsed(recipe)
    plain = {key: RECIPE_KEYS[key].default for key in RELEASED["recipe"]}
    plain |= {key: value for key, value in recipe.items() if value != RECIPE_KEYS[key].default}
    plain |= {"partition": str(parsed.partition), "noise": str(parsed.noise)}
    plain["clients"] = parsed.clients
    files = {key: path for key, value in plain.items() if (path := _path(key, value))}
    plain |= {key: path.resolve().name for key, path in files.items()}
    if parsed.noise.table:
        files["noise"] = parsed.noise.table.path
    contents = {key: fingerprint(path) for key, path in files.items()}
    words = plain["dataset"], plain["partition"], plain["noise"], f"seed{parsed.seed}"
    return folder_name(words, [RELEASED["version"], plain, contents])


def _arguments(recipe: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): _path(key, value) or value for key, value in recipe.items()}


def _parsed(recipe: Mapping[str, Any]) -> Recipe:
    return Recipe.parse(**{k.replace("-", "_"): v for k, v in recipe.items() if k in PARSED})


def _path(key: str, value: object) -> Path | None:
    names_a_file = (
        value not in SOURCES if key == "dataset" else Path in get_args(RECIPE_KEYS[key].annotation)
    )
    return Path(value).expanduser() if names_a_file and isinstance(value, str) else None


def placeholder_task(dataset: str) -> tuple[Task, int] | None:
    """Return a task of the data set's form, and its number of training samples."""
    if dataset not in PUBLISHED:
        return None
    samples, classes, shape = PUBLISHED[dataset]
    names, ones = tuple(map(str, range(classes))), (1.0,) * shape[2]
    return Task(dataset=dataset, classes=names, shape=shape, mean=ones, std=ones), samples


@dataclass(frozen=True)
class KnownScene:
    """As much as can be told without building. Of a user's own data, that is nothing."""

    name: str
    clients: int
    checksum: str = ""
    task: Task | None = None
    samples: int | None = None
    is_built: bool = False  # if not, the task is a placeholder

    @property
    def folder(self) -> str:
        return f"{SCENES}/{self.name}"

    @property
    def facts(self) -> str:
        return f"{FACTS}/{self.name}.json"


class SceneStore:
    def __init__(self, sweep: Path | None) -> None:
        self.sweep = sweep
        self._fingerprint = cache(partial(data_fingerprint, leave_out=sweep))
        self._known: dict[str, KnownScene] = {}

    def look_up(self, recipe: dict[str, Any]) -> KnownScene:
        name = scene_name(recipe, self._fingerprint)
        if name not in self._known:
            self._known[name] = self._read(name, recipe)
        return self._known[name]

    def provide(self, recipe: dict[str, Any]) -> None:
        """Build the scene, unless it is there and intact."""
        assert self.sweep is not None
        scene = self.look_up(recipe)
        folder, facts_file = self.sweep / scene.folder, self.sweep / scene.facts
        try:
            facts = inspect(folder)
        except InputError:
            log.info("Building %s.", scene.folder)
            shutil.rmtree(folder, ignore_errors=True)
            facts = inspect(build(**_arguments(recipe), out=folder))
            _share_inputs(folder)
        facts_file.parent.mkdir(exist_ok=True)
        write_whole(facts_file, f"{facts.model_dump_json(indent=2)}\n".encode())
        del self._known[scene.name]

    def _read(self, name: str, recipe: dict[str, Any]) -> KnownScene:
        task, samples = placeholder_task(recipe["dataset"]) or (None, None)
        if samples:
            samples = recipe.get("samples", recipe.get("balanced-samples", samples))
            samples = round(samples * (1 - recipe.get("holdout", 0)))
        parsed = _parsed(recipe)  # where a column decides, there can be any number of clients
        clients = MAX_CLIENTS if parsed.partition.column else parsed.clients
        scene = KnownScene(name, clients, "", task, samples)
        if self.sweep:
            with suppress(OSError, ValidationError, InputError):
                facts = Inspection.model_validate_json((self.sweep / scene.facts).read_bytes())
                samples = sum(client.size for client in facts.clients)
                scene = KnownScene(name, len(facts.clients), facts.checksum, task, samples)
                task = ShardManifest.read(self.sweep / scene.folder / TEST).task
                scene = replace(scene, task=task, is_built=True)
        return scene


def _share_inputs(scene: Path) -> None:
    """Scenes that differ only in their noise hold the same images, so keep those once."""
    for file in scene.glob(f"*/{INPUTS}"):
        others = (other / file.relative_to(scene) for other in scene.parent.glob("[!.]*"))
        for twin in {o.stat().st_ino: o for o in others if o != file and o.is_file()}.values():
            if filecmp.cmp(file, twin, shallow=False):
                link = file.with_name(f".{INPUTS}.partial")
                with suppress(OSError):  # not every file system has hard links
                    os.link(twin, link)
                    link.replace(file)
                break
