"""A scene's keys, which are `build`'s own arguments, and what identifies a scene unbuilt."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from fedsift.api.scenes import build
from fedsift.sweeps.fingerprints import VERSION
from fedsift_base.errors import InputError, suggest
from noisy_data.datasets import SOURCES
from noisy_data.storage.shard import checksum_of
from noisy_data.synthesis.recipe import MAX_CLIENTS, Recipe

KEYS = {
    name.replace("_", "-"): parameter
    for name, parameter in inspect.signature(build, eval_str=True).parameters.items()
    if name not in ("out", "force")
}
PARSED = [name.replace("_", "-") for name in inspect.signature(Recipe.parse).parameters]
KEY_LENGTH = 12


def checked(key: str, value: object) -> Any:
    """Return the value, if it is good whatever the other keys are."""
    try:
        typed = TypeAdapter(KEYS[key].annotation).validate_python(value, strict=True)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].replace("Input should", "it must")
        raise InputError(f"Bad {key}={value!r}: {cause}.") from None
    if typed == "":
        raise InputError(f"{key} is empty. Give it a value, or leave it out.")
    if key in PARSED:
        _parsed({key: typed} | ({"clients": 1} if key == "samples" else {}))
    if (path := _path(key, typed)) and not path.exists():
        hint = f" {suggest(typed, SOURCES)}" if key == "dataset" else ""
        known = "a known data set or " if key == "dataset" else ""
        raise InputError(f"The {key} '{typed}' is not {known}a file or folder.{hint}")
    return typed


def arguments(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe as `build` takes it."""
    return {key.replace("-", "_"): _path(key, value) or value for key, value in recipe.items()}


def takes_a_list(key: str) -> bool:
    return key in KEYS and get_origin(KEYS[key].annotation) is Sequence


def most_clients(recipe: Mapping[str, Any]) -> int:
    """How many clients the scene has or, if a column decides that, how many it can have."""
    parsed = _parsed(recipe)
    return MAX_CLIENTS if parsed.partition.column else parsed.clients


def scene_name(recipe: Mapping[str, Any], fingerprint: Callable[[Path], str]) -> str:
    """A folder name that changes with the recipe, its files and fedsift, but not with spelling."""
    parsed = _parsed(recipe)
    plain = {key: recipe.get(key, parameter.default) for key, parameter in KEYS.items()}
    plain |= {"partition": str(parsed.partition), "noise": str(parsed.noise)}
    plain["clients"] = parsed.clients
    files = {key: path for key, value in plain.items() if (path := _path(key, value))}
    plain |= {key: path.resolve().name for key, path in files.items()}
    if parsed.noise.table:
        files["noise"] = parsed.noise.table.path
    contents = {key: fingerprint(path) for key, path in files.items()}
    key = checksum_of([VERSION, plain, contents])
    words = plain["dataset"], plain["partition"], plain["noise"], f"seed{parsed.seed}"
    return folder_name(words, key)


def folder_name(words: tuple[str, ...], key: str) -> str:
    """Something for people to read, safe in any shell and file system, and the key."""
    safe = (re.sub(r"[^a-z0-9.]+", "-", word.lower()).strip("-.")[:40] for word in words)
    return "_".join([*filter(None, safe), key[:KEY_LENGTH]])


def _parsed(recipe: Mapping[str, Any]) -> Recipe:
    return Recipe.parse(**{k.replace("-", "_"): v for k, v in recipe.items() if k in PARSED})


def _path(key: str, value: object) -> Path | None:
    names_a_file = (
        value not in SOURCES if key == "dataset" else Path in get_args(KEYS[key].annotation)
    )
    return Path(value).expanduser() if names_a_file and isinstance(value, str) else None
