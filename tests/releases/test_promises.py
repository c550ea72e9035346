"""What an earlier release offered is still offered, and what it stored still opens."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fedsift
from benchmarks.loopback import Loopback, free_ports
from fedsift.deployment.flower_private import build_bundle
from tests.conftest import ROOT
from tests.releases import program
from tests.support import metrics, patients, read_csv, write_csv

# The code comes from the history, so that no data, weights or keys need be committed.
COMMITS = {"0.1.0": "24dc187fde6a475b18116f531c9eba34e187b7b6"}


@pytest.fixture(scope="module", params=COMMITS.values(), ids=COMMITS)
def stored(request, tmp_path_factory):
    code, folder = tmp_path_factory.mktemp("code"), tmp_path_factory.mktemp("stored")
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks commit {request.param}")
    subprocess.run(["tar", "-xC", code], input=archive.stdout, check=True)
    write_csv(folder / "patients.csv", patients(300))
    command = [sys.executable, program.__file__, f"127.0.0.1:{free_ports()}"]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(code)}, check=True)
    assert Path((folder / "package").read_text()).is_relative_to(code)
    return folder


def test_every_name_parameter_and_flag_is_still_offered(stored):
    offered = set(json.loads((stored / "surface.json").read_text()))

    assert {"fedsift run --lr", "Method.loss(batch at 2)", "build(seed=1)"} <= offered
    assert offered - set(program.surface()) == set()


@pytest.mark.parametrize("name", ["scene", "table-scene", "shard"])
def test_scenes_and_shards_hold_the_same(stored, name):
    then = json.loads((stored / f"{name}.json").read_text())

    now = json.loads(fedsift.inspect(stored / name).model_dump_json())

    assert {key: now[key] for key in then} == then


def test_a_model_predicts_the_same_and_an_audit_can_be_taken_in(stored, tmp_path):
    shares = fedsift.load_model(stored / "pair").probabilities(stored / "patients.csv")
    review = read_csv(stored / "review.csv")
    edited = write_csv(tmp_path / "edited.csv", [row | {"label": "ill"} for row in review])

    corrected = fedsift.import_data(stored / "shard", corrections=edited, out=tmp_path / "shard")

    np.testing.assert_allclose(shares, np.load(stored / "shares.npy"), atol=1e-5)
    assert max(fedsift.inspect(corrected).clients[0].class_counts) == len(review)


@pytest.mark.parametrize("name", program.RUNS)
def test_a_checkpoint_goes_on_to_the_weights_that_its_own_release_reached(stored, name, tmp_path):
    run = shutil.copytree(stored / name, tmp_path / name)

    fedsift.resume(run, rounds=5)

    assert metrics(run)[:4] == metrics(stored / name)
    now, then = (load_file(f / "model.safetensors") for f in (run, stored / f"{name}-extended"))
    torch.testing.assert_close(now, then, atol=1e-5, rtol=1e-4)


def test_runs_and_sweeps_can_be_reported(stored, tmp_path):
    fedsift.report(stored / "sweep", stored / "steps", out=tmp_path / "page.html")

    assert len(read_csv(tmp_path / "page-files" / "runs.csv")) == 3


def test_provisioned_folders_serve_once_clients_accept_the_new_bundle(nginx, stored, tmp_path):
    shards = {name: stored / "scene" / name for name in ("client-0", "client-1")}
    bundles = [build_bundle().hash_str]

    with Loopback(stored / "fed", shards, stored / "scene" / "test", bundles=bundles):
        fedsift.run(on=stored / "fed", rounds=1, out=tmp_path / "run")

    assert metrics(tmp_path / "run")[0]["clients"] == list(shards)
