"""A base image for a machine that reaches no image registry, from Debian and conda-forge."""

import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from docker.commands import exists, run

PYTHON = sysconfig.get_python_version()
CPU_TORCH = ("pytorch>=2.7=cpu*", "torchvision>=0.22=cpu*")
AUTHORITIES = Path("/etc/ssl/certs/ca-certificates.crt")
ENVIRONMENT = f"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin SSL_CERT_FILE={AUTHORITIES}"
# Nothing is compiled or installed by these means in a container.
LEFT_OUT = (
    "./var/cache/apt/*",
    "./var/lib/apt/lists/*",
    "./usr/share/locale",
    "./opt/venv/include",
    "./opt/venv/lib/python*/site-packages/torch/include",
)


def made_base(torch: str) -> str:
    """Return its tag. For `cpu` it brings PyTorch, as PyTorch's own index may be out of reach."""
    tag = f"fedsift-base:{PYTHON}-cpu" if torch == "cpu" else f"fedsift-base:{PYTHON}"
    if not exists(tag):
        _make(tag, CPU_TORCH if torch == "cpu" else ())
    return tag


def _make(tag: str, packages: tuple[str, ...]) -> None:
    if os.geteuid() or not all(map(shutil.which, ("debootstrap", "micromamba"))):
        sys.exit("Making a base image needs root, debootstrap and micromamba: docs/install.md.")
    with tempfile.TemporaryDirectory(prefix="fedsift-base-") as scratch:
        root, archive = Path(scratch, "root"), Path(scratch, "root.tar")
        mirror = os.environ.get("DEBIAN_MIRROR", "").split()
        options = "--variant=minbase", "--include=nginx-light,ca-certificates"
        run("debootstrap", *options, "bookworm", root, *mirror)
        run(
            *(
                "micromamba",
                "create",
                "--yes",
                "--quiet",
                "--no-pyc",
                "--prefix",
                root / "opt/venv",
            ),
            *("--relocate-prefix", "/opt/venv", "--override-channels", "--channel", "conda-forge"),
            *(f"python={PYTHON}", "pip", *packages),
        )
        if AUTHORITIES.exists():  # a site's package mirror may be signed by its own authority
            shutil.copyfile(AUTHORITIES, root / AUTHORITIES.relative_to("/"))
        run("tar", "-C", root, *(f"--exclude={path}" for path in LEFT_OUT), "-cf", archive, ".")
        run("docker", "import", "--change", f"ENV {ENVIRONMENT}", archive, tag)
