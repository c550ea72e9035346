"""What identifies a scene or a cell: its settings, and digests of its data and code."""

import ast
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from fed_protocol.run_format import library_versions
from fed_protocol.settings import Settings
from fedsift_base.errors import InputError
from fedsift_base.files import sha256_of
from fedsift_base.registry import APP_PACKAGES, is_import_path
from noisy_data.storage.shard import checksum_of
from noisy_learning.methods import METHODS
from noisy_learning.models import MODELS
from strategies import STRATEGIES

VERSION = library_versions()["fedsift"]
RELEASED = tomllib.loads(Path(__file__).with_name("released.toml").read_text())
REGISTRIES = {"method": METHODS, "strategy": STRATEGIES, "model": MODELS}
# They change nothing in a result. The scene counts by its content.
NOT_IN_KEY = {"scene", "out", "force", "grid", "workers", "timeout"}
KEY_LENGTH = 12
MOST_BYTES_READ = 2**30
OURS = ("fedsift", *APP_PACKAGES)
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def folder_name(words: tuple[str, ...], key: object) -> str:
    """Something for people to read, safe in any shell and file system, and the key's digest."""
    safe = (re.sub(r"[^a-z0-9.]+", "-", word.lower()).strip("-.")[:40] for word in words)
    return "_".join([*filter(None, safe), checksum_of(key)[:KEY_LENGTH]])


def settings_in_key(settings: Settings) -> dict[str, Any]:
    """A setting that is newer than the release counts only where it is not at its default."""
    defaults = Settings().model_dump()
    left_out = NOT_IN_KEY | ({"init-weights"} if settings.weights_file() else set())
    later = RELEASED["later-options"].get(settings.method, ())
    options = ",".join(each for each in settings.method_options.split(",") if each not in later)
    return {
        name: value
        for name, value in (settings.model_dump() | {"method-options": options}).items()
        if name not in left_out and (name in RELEASED["settings"] or value != defaults[name])
    }


def data_fingerprint(path: Path, leave_out: Path | None = None) -> str:
    """It changes with the content of a file or a folder.

    A large source is known by its files' sizes and times. So it can change without cause, which
    costs a build but no training: cells go by the checksum of what was built.
    """
    try:
        files = {file: file.stat() for file in _files_of(path, leave_out)}
        is_small = sum(stat.st_size for stat in files.values()) <= MOST_BYTES_READ
        digests = {
            file: sha256_of(file) if is_small else (s.st_size, s.st_mtime_ns, s.st_ctime_ns)
            for file, s in files.items()
        }
        return checksum_of({file.relative_to(path).as_posix(): digests[file] for file in files})
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def code_fingerprint(settings: Settings, *, installed: bool = False) -> str:
    """It changes with the code and the files that `settings` name.

    What was released counts as it was then, so that a key outlives upgrades. With `installed`,
    it counts as it is here, with fedsift's version, so that two machines can be compared.
    """
    code: dict[str, str] = {}
    for kind in REGISTRIES:
        if not installed and (modules := released_modules(settings, kind)):
            code |= {name: RELEASED["sha256"][name] for name in modules}
        else:
            code |= {module.name: sha256_of(module.file) for module in named_code(settings, kind)}
    version = VERSION if installed else RELEASED["version"]
    weights = settings.weights_file()
    files = [*([weights.expanduser()] if weights else []), *_option_files(settings)]
    return checksum_of([version, code, [data_fingerprint(file) for file in files]])


def released_modules(settings: Settings, kind: str) -> list[str]:
    """Those of the method, strategy or model, unless its results are no longer as released."""
    changed_under = RELEASED["changed-under"].get(settings.method, ())
    if kind == "method" and settings.strategy in changed_under:
        return []
    return list(RELEASED[kind].get(getattr(settings, kind), ()))


def _option_files(settings: Settings) -> Iterator[Path]:
    """Ours take no files, but an option of a user's own method or strategy may name one."""
    for name, options in (
        (settings.method, settings.method_options),
        (settings.strategy, settings.strategy_options),
    ):
        values = (item.split("=", 1)[-1].strip("[]' ") for item in options.split(","))
        if is_import_path(name):
            yield from (Path(value) for value in values if os.path.isfile(value))  # noqa: PTH113


def _files_of(path: Path, leave_out: Path | None) -> Iterator[Path]:
    if path.is_file():
        yield path
    seen = {leave_out}
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders.sort()
        if (real := Path(folder).resolve()) in seen:  # links can form a loop
            subfolders.clear()
            continue
        seen.add(real)
        yield from (file for name in names if (file := Path(folder, name)).is_file())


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


def named_code(settings: Settings, kind: str) -> list[Module]:
    """The module of the method, strategy or model, and the user's modules that it imports."""
    given = getattr(settings, kind)
    named = REGISTRIES[kind].get(given, given).partition(":")[0]
    waiting = [named]
    found: dict[str, Module | None] = {}
    while waiting:
        if (name := waiting.pop()) and name not in found:
            module = found[name] = _find(name, named)
            waiting.append(name.rpartition(".")[0])
            if module and module.file.suffix == ".py":
                package = name if module.is_package else name.rpartition(".")[0]
                waiting += _imports(module.file.read_bytes(), package)
    return [module for module in found.values() if module]


def _top(name: str) -> str:
    return name.partition(".")[0]


def _find(name: str, named: str) -> Module | None:
    """Find a module that counts, without importing anything."""
    top, *below = name.split(".")
    if top in sys.stdlib_module_names or (top in OURS and name != named):
        return None
    for file in _candidates(top, below):
        if file.is_file():
            module = Module(name, file)
            return module if top == _top(named) or not module.is_installed else None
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
    with suppress(SyntaxError, ImportError, ValueError):  # whoever imports it will be told
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names
