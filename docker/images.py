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

# The first is the others' common part. As BASE, it lets a party's folder build in seconds.
TARGETS = ("libraries", "client", "server")


def build_images() -> None:
    torch = torch_build()
    arguments = "--build-arg", f"BASE={_base(torch)}", "--build-arg", f"TORCH={torch}"
    with tempfile.TemporaryDirectory(prefix="fedsift-image-") as scratch:
        context = Path(scratch, "image")
        write_image_context(context)
        for target in TARGETS:
            tag = f"fedsift-{target}"
            run("docker", "build", "--target", target, "--tag", tag, *arguments, context)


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
