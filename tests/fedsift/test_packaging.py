"""The wheel, installed away from the checkout. Its dependencies are borrowed, to stay offline."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from fedsift.deployment.image_context import requirements
from tests.conftest import ROOT
from tests.support import metrics


def test_the_bounds_admit_the_versions_under_test_and_none_that_is_known_to_fail():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    bounds = {each.name: each.specifier for each in map(Requirement, declared)}

    assert [name for name in bounds if metadata.version(name) not in bounds[name]] == []
    assert "0.17.5" not in bounds["typer"]
    assert "3.0" not in bounds["ray"]
    assert "ray==" not in requirements()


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
