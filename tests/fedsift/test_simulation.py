"""Real `flwr run`s on Ray."""

import json
import shutil
import subprocess
import sys

import psutil
import pytest

import fedsift
from fedsift.simulation.launcher import flwr_run
from fedsift.simulation.superlink import simulation_superlink
from fedsift_base.events import RoundFinished, subscribed
from fedsift_base.registry import APP_PACKAGES
from tests.conftest import ROOT
from tests.support import (
    interrupted_in_round,
    is_alive,
    metrics,
    model_bytes,
    wait_until,
)
from tests.tiny_backbones import write_timm_model

SETTINGS = {
    "model": "tests.plugins:dropout_and_norm",
    "method": "tests.plugins:Remembering",
    "rounds": 2,
    "batch-size": 96,
    "weight-averaging": 0.9,
}
FOUR_NODES = "num-supernodes=4 client-resources-num-cpus=1 init-args-num-cpus={}"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The project as `flwr run .` sees it, less the slow walk through `.venv`."""
    folder = tmp_path_factory.mktemp("checkout") / "fedsift"
    for package in APP_PACKAGES:
        shutil.copytree(ROOT / package, folder / package)
    shutil.copy(ROOT / "pyproject.toml", folder)
    return folder


@pytest.fixture(scope="module")
def superlink(checkout):
    with simulation_superlink(checkout.parent / "home", cwd=checkout) as link:
        yield link


def run_config(**values):
    return " ".join(f"{name}={json.dumps(value, default=str)}" for name, value in values.items())


@pytest.mark.parametrize("strategy", ["weighted-fedavg", "chunked", "semi-centralized"])
def test_flowers_grid_gives_the_local_grids_weights(
    strategy, superlink, checkout, small_scene, tmp_path, caplog
):
    settings = {"scene": small_scene, "strategy": strategy, **SETTINGS}
    config = run_config(out=tmp_path / "flower", grid="flower", **settings)
    heard = []

    with caplog.at_level("INFO", "fedsift"), subscribed(heard.append):
        flwr_run(superlink, checkout, config, FOUR_NODES.format(2 if strategy == "chunked" else 1))

    assert "Grid: flower" in caplog.text
    assert [e.accuracy for e in heard if isinstance(e, RoundFinished)] == [
        line["accuracy"] for line in metrics(tmp_path / "flower")
    ]
    fedsift.run(out=tmp_path / "local", **settings)
    assert model_bytes(tmp_path / "flower") == model_bytes(tmp_path / "local")


def test_a_plain_flwr_run_needs_no_preparation(superlink, checkout):
    flwr_run(superlink, checkout, "", "num-supernodes=3")

    (run,) = (checkout / "runs").iterdir()
    assert metrics(run)[-1]["clients"] == ["client-0", "client-1", "client-2"]
    assert metrics(run)[-1]["accuracy"] > 0.8


def test_a_scene_with_another_client_count_is_refused(superlink, checkout, small_scene, tmp_path):
    config = run_config(scene=small_scene, out=tmp_path / "run")

    with pytest.raises(fedsift.RunError, match="4 clients, but there are 5 nodes"):
        flwr_run(superlink, checkout, config, "num-supernodes=5")
    assert not (tmp_path / "run").exists()


def test_a_local_run_resumes_in_simulation_where_steps_take_the_local_grid(train, tmp_path, caplog):
    with interrupted_in_round(2):
        train(out=tmp_path / "run", strategy="chunked", method=SETTINGS["method"])

    with caplog.at_level("INFO", "fedsift"):
        caplog.clear()
        fedsift.resume(tmp_path / "run", on="simulation")

    assert "Grid: local" in caplog.text
    unbroken = train(strategy="chunked", method=SETTINGS["method"])
    assert model_bytes(tmp_path / "run") == model_bytes(unbroken)


def test_a_failure_in_simulation_exits_with_1_and_leaves_no_process(small_scene, tmp_path):
    flags = ["--on=simulation", "--method=tests.plugins:Raising", "--workers=1"]
    command = [sys.executable, "-m", "fedsift", "run", "--scene", small_scene, *flags]
    started = {}

    with subprocess.Popen(
        [*command, "--out", tmp_path / "run"], cwd=ROOT, stderr=subprocess.PIPE, text=True
    ) as process:
        wait_until(lambda: note_descendants(process, started), seconds=300)
        error = process.stderr.read()

    assert process.returncode == 1
    assert "ZeroDivisionError: the cause of the failure" in error
    assert not (tmp_path / "run" / "summary.json").exists()
    assert "raylet" in started.values()
    wait_until(lambda: not any(map(is_alive, started)), seconds=10)


def note_descendants(process, started):
    try:
        started.update({p: p.name() for p in psutil.Process(process.pid).children(recursive=True)})
        process.wait(0.5)
    except (psutil.NoSuchProcess, subprocess.TimeoutExpired):
        pass
    return process.poll() is not None


def test_a_linear_head_on_a_backbone_gets_the_local_weights(
    superlink, checkout, small_scene, tmp_path
):
    settings = {"scene": small_scene, "backbone": write_timm_model(tmp_path / "vit")}
    config = run_config(out=tmp_path / "flower", **settings)

    flwr_run(superlink, checkout, config, FOUR_NODES.format(1))

    fedsift.run(out=tmp_path / "local", **settings)
    assert model_bytes(tmp_path / "flower") == model_bytes(tmp_path / "local")
