"""Build fedsift-server and fedsift-client, with or without an image registry.

BASE and TORCH in the environment become the build arguments. If the base cannot be pulled, or
BASE is `debootstrap`, one is made on this machine.
"""

import os
import tempfile
from pathlib import Path

from docker.base import made_base
from docker.commands import exists, run, succeeds
from fedsift.deployment.image_context import public_base, write_image_context

TARGETS = ("client", "server")


def build_images() -> dict[str, str]:
    """Return the build arguments. With the same, a party's folder builds from Docker's cache."""
    chosen = {"BASE": _base(torch_build()), "TORCH": torch_build()}
    arguments = [f"--build-arg={name}={value}" for name, value in chosen.items()]
    with tempfile.TemporaryDirectory(prefix="fedsift-image-") as scratch:
        context = Path(scratch, "image")
        write_image_context(context)
        for target in TARGETS:
            tag = f"fedsift-{target}"
            run("docker", "build", "--target", target, "--tag", tag, *arguments, context)
    return chosen


def torch_build() -> str:
    """`conda-forge` is for `make install`, and means a CPU build here."""
    return (os.environ.get("TORCH") or "cpu").replace("conda-forge", "cpu")


def _base(torch: str) -> str:
    wanted = os.environ.get("BASE") or public_base()
    if wanted != "debootstrap":
        if exists(wanted) or succeeds("docker", "pull", wanted):
            return wanted
        print(f"{wanted} cannot be pulled, so a base is made with debootstrap.", flush=True)
    return made_base(torch)


if __name__ == "__main__":
    build_images()
