"""The Flower app as a folder, made from the installed packages."""

import shutil
from pathlib import Path
from typing import Any

import tomli_w

from fed_protocol.settings import Settings

ROOT = Path(__file__).parents[2]  # the checkout, or site-packages
# What a run executes. A client pins it and has it reviewed, so importers and data sets stay out.
INCLUDED = [
    "/server_app/**/*.py",
    "/client_app/**/*.py",
    "/strategies/**/*.py",
    "/fed_protocol/**/*.py",
    "/noisy_learning/**/*.py",
    "/noisy_data/__init__.py",
    "/noisy_data/schema/**/*.py",
    "/noisy_data/storage/**/*.py",
    "/fedsift_base/**/*.py",
]


def app_table() -> dict[str, Any]:
    """The `[tool.flwr.app]` table. The checkout's pyproject.toml has the same one."""
    return {
        "publisher": "fedsift",
        "fab-include": INCLUDED,
        "components": {"serverapp": "server_app.app:app", "clientapp": "client_app.app:app"},
        "config": Settings().model_dump() | {"resume": ""},
    }


def write_app(folder: Path) -> None:
    for pattern in INCLUDED:
        for file in ROOT.glob(pattern.removeprefix("/")):
            copy = folder / file.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    project = {
        "name": "fedsift",
        "version": "0.0.0",
        "description": "fedsift",
        "license": "Apache-2.0",
    }
    content = {"project": project, "tool": {"flwr": {"app": app_table()}}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(content), encoding="utf-8")
