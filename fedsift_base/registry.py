"""Names that stand for code, ours or a user's. Nothing is imported until it is asked for."""

import importlib
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fedsift_base.errors import InputError, unknown

# Flower loads the app from its bundle by path, so these are top-level names beside `fedsift`.
APP_PACKAGES = (
    "server_app",
    "client_app",
    "strategies",
    "fed_protocol",
    "noisy_learning",
    "noisy_data",
    "fedsift_base",
)


def is_import_path(name: str) -> bool:
    return ":" in name


def search_current_folder() -> None:
    """A user's model or method may lie in the current folder, as it would for `python -m`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def refuse_hidden_packages(first: Path | None = None) -> None:
    """A user's module with a name of ours may lie early on the path, or in a folder put `first`."""
    for name in APP_PACKAGES:
        spec = PathFinder.find_spec(name, [str(first)]) if first else find_spec(name)
        file = spec and spec.origin
        if file and not (Path(file).parent.parent / "fedsift_base").is_dir():
            raise InputError(f"{file} hides fedsift's own package '{name}'. Rename it.")


def look_up(kind: str, name: str, registry: Mapping[str, str]) -> Any:
    """Return what a registered name, or a user's `package.module:Name`, stands for."""
    if name not in registry and not is_import_path(name):
        raise unknown(kind, name, registry)
    module, _, attribute = registry.get(name, name).partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:  # a user's module may raise anything
        top = module.partition(".")[0]
        own, taken = PathFinder.find_spec(top, [str(Path.cwd())]), sys.modules.get(top)
        if own and own.origin and taken and own.origin != getattr(taken, "__file__", None):
            raise InputError(
                f"Cannot import the {kind} '{name}': {own.origin} has the same name as the "
                f"installed package '{top}'. Rename it."
            ) from error
        raise InputError(
            f"Cannot import the {kind} '{name}': {type(error).__name__}: {error}. "
            "It must be installed, on PYTHONPATH or in the current folder."
        ) from error
