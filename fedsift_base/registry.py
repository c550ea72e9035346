"""Names that stand for code, ours or a user's. Nothing is imported until it is asked for."""

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedsift_base.errors import InputError, unknown


def is_import_path(name: str) -> bool:
    return ":" in name


def search_current_folder() -> None:
    """A user's model or method may lie in the current folder, as it would for `python -m`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def look_up(kind: str, name: str, registry: Mapping[str, str]) -> Any:
    """Return what a registered name, or a user's `package.module:Name`, stands for."""
    if name not in registry and not is_import_path(name):
        raise unknown(kind, name, registry)
    module, _, attribute = registry.get(name, name).partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:  # a user's module may raise anything
        raise InputError(
            f"Cannot import the {kind} '{name}': {type(error).__name__}: {error}. "
            "It must be installed, on PYTHONPATH or in the current folder."
        ) from error
