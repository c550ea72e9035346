"""The folder from which a party builds its image, made from the installed fedsift."""

import shutil
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from fedsift.simulation.bundle import PACKAGED, PYPROJECT, ROOT, pyproject
from fedsift_base.registry import APP_PACKAGES

HERE = Path(__file__).parent
WHEELS, REQUIREMENTS = "wheels", "requirements.txt"


def docker_file(name: str) -> Path:
    """A file of the checkout's docker/ folder. A wheel carries those inside this package."""
    packaged = HERE / "docker" / name
    return packaged if packaged.exists() else ROOT / "docker" / name


def public_base() -> str:
    """It has this Python, since the versions installed here may not exist for another."""
    return f"python:{sysconfig.get_python_version()}-slim-bookworm"


def requirements() -> str:
    """The versions installed here, so that all parties compute alike. No party needs Ray."""
    needed = map(Requirement, pyproject()["project"]["dependencies"])
    here = {"python_version": sysconfig.get_python_version(), "extra": ""}
    names = sorted({r.name for r in needed if not r.marker or r.marker.evaluate(here)} - {"ray"})
    return "".join(f"{name}=={Version(metadata.version(name)).public}\n" for name in names)


def write_image_context(folder: Path) -> None:
    (folder / WHEELS).mkdir(parents=True)
    (folder / WHEELS / "README").write_text("Wheels put here are used instead of any index.\n")
    (folder / REQUIREMENTS).write_text(requirements())
    recipe = docker_file("Dockerfile").read_text().replace("@base@", public_base())
    (folder / "Dockerfile").write_text(recipe)
    shutil.copyfile(docker_file("install-libraries.sh"), folder / "install-libraries.sh")
    code, ignored = folder / "code", shutil.ignore_patterns("__pycache__")
    for package in ("fedsift", *APP_PACKAGES):
        shutil.copytree(ROOT / package, code / package, ignore=ignored)
    shutil.copyfile(PYPROJECT, code / PACKAGED)
    version = metadata.version("fedsift")
    record = code / f"fedsift-{version}.dist-info"  # run folders note the version from this
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: fedsift\nVersion: {version}\n")
