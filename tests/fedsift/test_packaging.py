"""The wheel, installed away from the checkout. Its dependencies are borrowed, to stay offline."""

import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from fedsift.deployment.image_context import docker_file, requirements, write_image_context
from tests.conftest import ROOT
from tests.support import metrics


def test_the_bounds_admit_the_versions_under_test_and_none_that_is_known_to_fail():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    bounds = {each.name: each.specifier for each in map(Requirement, declared)}

    assert [name for name in bounds if metadata.version(name) not in bounds[name]] == []
    assert "0.17.5" not in bounds["typer"]
    assert "3.0" not in bounds["ray"]
    assert "ray==" not in requirements()


@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_an_image_has_the_python_that_its_libraries_were_installed_for(
    python, tmp_path, monkeypatch
):
    monkeypatch.setattr(sysconfig, "get_python_version", lambda: python)

    write_image_context(tmp_path)

    assert f"\nARG BASE=python:{python}-slim-bookworm\n" in (tmp_path / "Dockerfile").read_text()


def test_the_compose_files_check_health_as_the_image_does():
    recipe = docker_file("Dockerfile").read_text()
    for name in ("client.yaml", "coordinator.yaml"):
        for service in yaml.safe_load(docker_file(name).read_text())["services"].values():
            assert f"CMD {service['healthcheck']['test']}\n" in recipe


@pytest.mark.parametrize(
    ("torch", "chosen"),
    [
        ("", []),
        ("default", []),
        ("cpu", ["--torch-backend cpu"]),
        ("conda-forge", ["pytorch>=2.7=cpu*"]),
    ],
)
def test_make_install_takes_the_build_of_torch_that_is_asked_for(torch, chosen):
    command = ["make", "--dry-run", "--always-make", "install", f"TORCH={torch}"]

    said = subprocess.check_output(command, cwd=ROOT, text=True)

    assert re.findall(r"--torch-backend \S+|pytorch[^']+", said) == chosen
    assert said.count("--editable") == 1


def test_the_installed_wheel_provisions_and_runs_a_simulation(small_scene, tmp_path):
    def run(*command, cwd=tmp_path):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        return subprocess.check_output(command, cwd=cwd, env=environment, text=True)

    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    venv.create(tmp_path / "env", symlinks=True)
    python, (wheel,) = tmp_path / "env/bin/python", tmp_path.glob("*.whl")
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", wheel
    )
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for script in Path(sysconfig.get_path("scripts")).glob("fl*w*r*"):
        (python.parent / script.name).symlink_to(script)

    assert str(site) in run(python, "-c", "import server_app; print(server_app.__file__)")
    provision = ["provision", "init", "--host=hub.example", "--clients=a", "--out=fed"]
    run(python.parent / "fedsift", *provision)
    assert "torch==" in (tmp_path / "fed/clients/a/image/requirements.txt").read_text()
    flags = ["--on=simulation", "--rounds=1", "--workers=1", "--out=run"]
    assert "Grid: flower" in run(python.parent / "fedsift", "run", "--scene", small_scene, *flags)
    assert metrics(tmp_path / "run")[0]["samples"] == 300
