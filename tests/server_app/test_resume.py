import json
import shutil
import subprocess
import sys

import psutil
import pytest

import fedsift
from tests.conftest import ROOT
from tests.support import (
    STRATEGIES,
    interrupted_in_round,
    is_alive,
    metrics,
    model_bytes,
    wait_until,
)

STATEFUL = {
    "model": "tests.plugins:dropout_and_norm",
    "method": "tests.plugins:Remembering",
    "optimizer": "adam",
    "lr_schedule": "cosine",
    "weight_averaging": 0.9,
    "fraction": 0.75,
}


def without_times(run):
    return [line | {"seconds": 0} for line in metrics(run)]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_stopped_run_resumes_to_the_same_weights(strategy, train, tmp_path):
    settings = {"strategy": strategy, "rounds": 4, **STATEFUL}
    with interrupted_in_round(3):
        train(out=tmp_path / "stopped", **settings)
    assert not (tmp_path / "stopped" / "summary.json").exists()

    fedsift.resume(tmp_path / "stopped")

    unbroken = train(**settings)
    assert model_bytes(tmp_path / "stopped") == model_bytes(unbroken)
    assert without_times(tmp_path / "stopped") == without_times(unbroken)


def test_a_run_killed_with_sigkill_resumes_to_the_same_weights(train, small_scene, tmp_path):
    out, settings = tmp_path / "killed", {"strategy": "chunked", "rounds": 30, **STATEFUL}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    command = [sys.executable, "-m", "fedsift", "run", "--scene", small_scene, "--out", out, *flags]
    lines = out / "metrics.jsonl"

    with subprocess.Popen([*command, "--batch-size=32", "--workers=2"], cwd=ROOT) as process:
        try:
            wait_until(lambda: lines.exists() and lines.read_text().count("\n") >= 3)
            workers = psutil.Process(process.pid).children()
        finally:
            process.kill()
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_alive, workers)))
    assert not (out / "summary.json").exists()
    fedsift.resume(out, workers=1)

    assert model_bytes(out) == model_bytes(train(**settings))
    assert [line["round"] for line in metrics(out)] == list(range(1, 31))


def test_an_uncommitted_or_torn_line_is_dropped(train):
    run = train()
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"round": 3, "accur')

    fedsift.resume(run, rounds=3)

    assert [line["round"] for line in metrics(run)] == [1, 2, 3]
    assert model_bytes(run) == model_bytes(train(rounds=3))


def test_an_extended_run_keeps_its_first_horizon(train):
    run = train(lr_schedule="linear", momentum=0)

    assert fedsift.resume(run, rounds=4).rounds == 4

    config = json.loads((run / "config.json").read_text())
    assert (config["horizon"], config["settings"]["rounds"]) == (2, 4)
    norms = [line["update_norm"] for line in metrics(run)]
    assert 0 < norms[3] < norms[0] / 20


def test_a_run_and_its_scene_may_move(train, small_scene, tmp_path):
    scene = shutil.copytree(small_scene, tmp_path / "scene")
    run = train(scene=scene, method=STATEFUL["method"])
    twin = shutil.copytree(run, tmp_path / "twin")
    fedsift.resume(twin, rounds=3)
    run, scene = run.rename(tmp_path / "moved run"), scene.rename(tmp_path / "moved scene")

    with pytest.raises(fedsift.InputError, match="pass --scene"):
        fedsift.resume(run, rounds=3)
    fedsift.resume(run, rounds=3, scene=scene)

    assert model_bytes(run) == model_bytes(twin)


def test_a_resume_that_would_change_the_result_is_refused(train, tmp_path):
    run = train()
    other = fedsift.build("digits", clients=4, samples=300, out=tmp_path / "other")

    for changes, cause in [
        ({"scene": other}, "checksum differs"),
        ({"lr": 0.5}, "cannot change lr"),
        ({"rounds": 1}, "already done 2"),
    ]:
        with pytest.raises(fedsift.InputError, match=cause):
            fedsift.resume(run, **changes)


@pytest.mark.parametrize("name", ["checkpoint/server.safetensors", "metrics.jsonl", "config.json"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"\x01" * 9], ids=["cut", "edited"]
)
def test_a_damaged_run_is_named(name, damage, train):
    run = train()
    (run / name).write_bytes(damage((run / name).read_bytes()))

    with pytest.raises(fedsift.InputError, match=f"{name} is damaged"):
        fedsift.resume(run, rounds=3)
