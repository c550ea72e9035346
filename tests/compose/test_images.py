"""What the images hold, and that a party's folder builds one."""

import re
import secrets
import subprocess
import sys
import sysconfig
from importlib import metadata

import pytest

import fedsift
from docker.images import torch_build
from fedsift.deployment.image_context import write_image_context
from tests.compose.engine import Project, docker, inspect
from tests.conftest import ROOT
from tests.releases.conftest import COMMITS

pytestmark = pytest.mark.compose

PYTHONS = ("3.11", "3.12", "3.13", "3.14")


def inside(image, *command):
    return docker(
        "run", "--rm", "--network=none", f"--entrypoint={command[0]}", image, *command[1:]
    )


@pytest.mark.skipif(torch_build() != "cpu", reason="TORCH names another build")
@pytest.mark.parametrize("image", ["fedsift-client", "fedsift-server"])
def test_the_default_image_has_no_cuda_and_is_under_3_gb(image, images):
    libraries = "-name libcud*.so* -o -name libtorch_*.so -o -name libtriton*".split()  # noqa: SIM905

    found = inside(image, "find", "/opt", *libraries)

    print(f"{image}: {inspect(image)['Size'] / 1e9:.2f} GB")
    assert "libtorch_cpu.so" in found
    assert not re.search("cud|triton", found)
    assert inspect(image)["Size"] < 3e9


def test_the_image_has_the_command_and_all_that_its_verbs_import(images):
    program = "import fedsift; [getattr(fedsift, name) for name in fedsift.__all__]; "
    if sys.version_info < (3, 14):  # the image has this Python
        program += "import jpeg_ls; "
    program += "import gdcm, onnxscript, opacus, pyarrow, timm, transformers; print('all')"

    assert inside("fedsift-client", "python", "-c", program) == "all"
    assert "provision" in inside("fedsift-client", "fedsift", "--help")


def resolved(file, python):
    """The versions that the package index gives that Python on Linux, with no compiler."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--only-binary=:all:"]
    command += [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_36", file]
    return dict(re.findall(r"^(\S+)==(\S+)", subprocess.check_output(command, text=True), re.M))


@pytest.mark.parametrize("python", PYTHONS)
def test_what_each_python_pins_exists_for_its_image(python, tmp_path, monkeypatch):
    installed = resolved(ROOT / "pyproject.toml", python) | {"fedsift": "0"}
    with monkeypatch.context() as patch:
        patch.setattr(sysconfig, "get_python_version", lambda: python)
        patch.setattr(metadata, "version", installed.__getitem__)
        write_image_context(tmp_path)

    (of_image,) = re.findall(r"BASE=python:([\d.]+)", (tmp_path / "Dockerfile").read_text())

    assert resolved(tmp_path / "requirements.txt", of_image)["numpy"] == installed["numpy"]


@pytest.mark.parametrize(("party", "service"), [("coordinator", "proxy"), ("clients/a", "client")])
def test_the_releases_compose_file_builds_todays_image(party, service, images, tmp_path):
    """That is the upgrade: a party keeps its folder, and replaces image/ in it."""
    source = f"{COMMITS['0.1.0']}:docker/{'client' if service == 'client' else party}.yaml"
    shown = subprocess.run(["git", "show", source], cwd=ROOT, capture_output=True, text=True)
    if shown.returncode:
        pytest.skip("this clone lacks the release's commit")
    folder = fedsift.provision_init(host="localhost", clients="a", out=tmp_path / "fed") / party
    filled_in = re.sub(r"@\w+@", "8443", shown.stdout.replace("@interface@", "127.0.0.1"))
    (folder / "compose.yaml").write_text(filled_in)
    name = f"fedsift-{secrets.token_hex(4)}"
    project = Project(folder, name, **images)
    project.override(services={service: {"image": name}})

    project.compose("build", service)

    try:
        assert "provision" in inside(name, "fedsift", "--help")
    finally:
        docker("rmi", name)
