"""Build fedsift-server and fedsift-client, with or without an image registry.

BASE and TORCH in the environment become the build arguments. If the base cannot be pulled, or
BASE is `debootstrap`, one is made from Debian's packages and the libraries go in as wheels.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fedsift.deployment.image_context import REQUIREMENTS, WHEELS, write_image_context

PUBLIC_BASE, MADE_BASE = "python:3.11-slim-bookworm", "fedsift-base:bookworm"
DEBIAN_PACKAGES, DEBIAN_PYTHON = "python3,python3-venv,nginx-light,ca-certificates", "3.11"
TARGETS = ("client", "server")


def build_images() -> None:
    base, torch = _base(), os.environ.get("TORCH") or "cpu"
    with tempfile.TemporaryDirectory(prefix="fedsift-image-") as scratch:
        context = Path(scratch, "image")
        write_image_context(context)
        if base == MADE_BASE:
            base = _libraries_from_wheels(context)
        for target in TARGETS:
            _build(context, target, f"fedsift-{target}", base, torch)


def download_wheels(folder: Path, *wanted: str | Path) -> None:
    """Fetch wheels for the images' Python, which may not be this one."""
    _run(
        *(sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"),
        *("--python-version", DEBIAN_PYTHON, "--dest", folder, *wanted),
    )


def _base() -> str:
    wanted = os.environ.get("BASE") or PUBLIC_BASE
    if wanted != "debootstrap" and (_exists(wanted) or _succeeds("docker", "pull", wanted)):
        return wanted
    if wanted != "debootstrap":
        print(f"{wanted} cannot be pulled, so the base is {MADE_BASE}, made with debootstrap.")
    if not _exists(MADE_BASE):
        _make_base()
    return MADE_BASE


def _make_base() -> None:
    if not shutil.which("debootstrap") or os.geteuid():
        sys.exit("Making a base image needs root and debootstrap: apt-get install debootstrap.")
    with tempfile.TemporaryDirectory(prefix="fedsift-base-") as scratch:
        root, archive = Path(scratch, "root"), Path(scratch, "root.tar")
        mirror = os.environ.get("DEBIAN_MIRROR", "").split()
        options = "--variant=minbase", f"--include={DEBIAN_PACKAGES}"
        _run("debootstrap", *options, "bookworm", root, *mirror)
        _run("tar", "-C", root, "--exclude=*.deb", "-cf", archive, ".")
        path = "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        _run("docker", "import", "--change", path, archive, MADE_BASE)


def _libraries_from_wheels(context: Path) -> str:
    """Keep the libraries as an image, so that later builds need not send the wheels again."""
    recipe = (context / REQUIREMENTS).read_bytes() + (context / "install-libraries.sh").read_bytes()
    tag = f"fedsift-libraries:{hashlib.sha256(recipe).hexdigest()[:12]}"
    if not _exists(tag):
        download_wheels(context / WHEELS, "--requirement", context / REQUIREMENTS)
        _build(context, "libraries", tag, MADE_BASE, "default")
        for wheel in (context / WHEELS).glob("*.whl"):
            wheel.unlink()
    return tag


def _build(context: Path, target: str, tag: str, base: str, torch: str) -> None:
    arguments = "--build-arg", f"BASE={base}", "--build-arg", f"TORCH={torch}"
    _run("docker", "build", "--target", target, "--tag", tag, *arguments, context)


def _exists(image: str) -> bool:
    return _succeeds("docker", "image", "inspect", image)


def _succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _run(*command: str | Path) -> None:
    if code := subprocess.run(command, check=False).returncode:
        sys.exit(f"{' '.join(map(str, command[:4]))} ... ended with code {code}.")


if __name__ == "__main__":
    build_images()
