"""The source files behind a cell's method, strategy and model."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from fed_protocol.settings import Settings
from fedsift_base.registry import APP_PACKAGES
from noisy_learning.methods import METHODS
from noisy_learning.models import MODELS
from strategies import STRATEGIES

OURS = ("fedsift", *APP_PACKAGES)
# Of our code only these count, as people edit them in a checkout. The version covers the rest.
EXTENSIBLE = ("noisy_learning.methods.", "noisy_learning.models.", "strategies.")
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class Module:
    name: str
    file: Path

    @property
    def is_package(self) -> bool:
        return self.file.stem == "__init__"

    @property
    def is_installed(self) -> bool:
        """Whether a cluster's node can be expected to have it."""
        return _top(self.name) in OURS or not LIBRARY_FOLDERS.isdisjoint(self.file.parts)

    @property
    def import_path(self) -> str:
        """Where it lies below a folder of `sys.path`."""
        folders = self.name.split(".")[: None if self.is_package else -1]
        return "/".join([*folders, self.file.name])


def named_code(settings: Settings) -> list[Module]:
    """The modules that `settings` name, and what those import short of other libraries."""
    named = (settings.method, METHODS), (settings.strategy, STRATEGIES), (settings.model, MODELS)
    waiting = [known.get(name, name).partition(":")[0] for name, known in named]
    roots = {_top(name) for name in waiting}
    found: dict[str, Module | None] = {}
    while waiting:
        if (name := waiting.pop()) and name not in found:
            module = found[name] = _find(name, roots)
            waiting.append(name.rpartition(".")[0])
            if module and module.file.suffix == ".py":
                package = name if module.is_package else name.rpartition(".")[0]
                waiting += _imports(module.file.read_bytes(), package)
    return [module for module in found.values() if module]


def _top(name: str) -> str:
    return name.partition(".")[0]


def _find(name: str, roots: set[str]) -> Module | None:
    """Find a module that counts, without importing anything."""
    top, *below = name.split(".")
    if top in sys.stdlib_module_names or (top in OURS and not name.startswith(EXTENSIBLE)):
        return None
    for file in _candidates(top, below):
        if file.is_file():
            module = Module(name, file)
            return module if top in {*roots, *OURS} or not module.is_installed else None
    return None


def _candidates(top: str, below: list[str]) -> Iterator[Path]:
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return
    if spec and spec.origin and not below:
        yield Path(spec.origin)
    for folder in spec.submodule_search_locations or [] if spec and below else []:
        yield Path(folder, *below, "__init__.py")
        yield Path(folder, *below).with_suffix(".py")


@lru_cache(maxsize=1024)
def _imports(source: bytes, package: str) -> list[str]:
    """Every name in an import statement that may be a module's."""
    names: list[str] = []
    try:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    except (SyntaxError, ImportError, ValueError):
        pass  # whoever imports it will be told
    return names
