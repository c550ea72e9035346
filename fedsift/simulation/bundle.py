"""The Flower app as a folder, made from the installed packages."""

import importlib.util
import shutil
from pathlib import Path
from typing import Any

import tomli_w

from fed_protocol.settings import Settings

PACKAGES = (
    "server_app",
    "client_app",
    "strategies",
    "fed_protocol",
    "noisy_learning",
    "noisy_data",
    "fedsift_base",
)


def app_table() -> dict[str, Any]:
    """The `[tool.flwr.app]` table. The checkout's pyproject.toml has the same one."""
    return {
        "publisher": "fedsift",
        "fab-include": [f"/{package}/**/*.py" for package in PACKAGES],
        "components": {"serverapp": "server_app.app:app", "clientapp": "client_app.app:app"},
        "config": Settings().model_dump() | {"resume": ""},
    }


def write_app(folder: Path) -> None:
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec is not None
        assert spec.origin is not None
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(spec.origin).parent, folder / package, ignore=ignored)
    project = {
        "name": "fedsift",
        "version": "0.0.0",
        "description": "fedsift",
        "license": "Apache-2.0",
    }
    content = {"project": project, "tool": {"flwr": {"app": app_table()}}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(content), encoding="utf-8")
