"""The Flower app as a folder, made from the installed packages."""

import shutil
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

ROOT = Path(__file__).parents[2]  # the checkout, or site-packages
PACKAGED = Path("fedsift", "pyproject.toml")  # where a wheel and an image carry it
PYPROJECT = ROOT / (PACKAGED if (ROOT / PACKAGED).exists() else "pyproject.toml")


def pyproject() -> dict[str, Any]:
    return tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))


def write_app(folder: Path) -> None:
    flwr = pyproject()["tool"]["flwr"]
    for pattern in flwr["app"]["fab-include"]:
        for file in ROOT.glob(pattern.removeprefix("/")):
            copy = folder / file.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    # Nothing else of the project's file, so that no other edit of it changes the bundle's hash.
    project = {key: pyproject()["project"][key] for key in ("name", "license")}
    project |= {"version": "0.0.0", "description": "fedsift"}
    content = {"project": project, "tool": {"flwr": flwr}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(content), encoding="utf-8")
