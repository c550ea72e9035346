"""What an earlier release offered is still offered, and what it stored still opens."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fedsift
from fed_protocol.run_format import RunConfig
from fed_protocol.settings import Settings
from fedsift.deployment.flower_private import build_bundle
from fedsift.reviewing.journal import open_journal
from fedsift.reviewing.ranking import gather_evidence
from fedsift.reviewing.results import write_results
from fedsift.reviewing.session import Session
from fedsift.sweeps.cache_keys import released_modules, settings_in_key
from noisy_data.storage.shard import open_shard
from tests.loopback import Loopback
from tests.onnx_export.runtime import exported, table_inputs
from tests.releases import program
from tests.support import metrics, read_csv, wait_until, write_csv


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


def test_an_old_run_can_be_evaluated_and_says_that_it_is_not_calibrated(stored, tmp_path):
    held, trained = (
        fedsift.evaluate(stored / run, stored / scene / "client-0", out=tmp_path / f"{run}.html")
        for run, scene in (("steps", "scene"), ("pair", "table-scene"))
    )

    assert "calibration" in [each.kind for each in held.warnings]
    assert held.joining is not None
    assert (held.evaluated_on, trained.evaluated_on) == ("client-holdout", "training-data")


@pytest.mark.parametrize("name", program.RUNS)
def test_a_checkpoint_goes_on_to_the_weights_that_its_own_release_reached(stored, name, tmp_path):
    run = shutil.copytree(stored / name, tmp_path / name)

    fedsift.resume(run, rounds=5)

    assert metrics(run)[:4] == metrics(stored / name)
    now, then = (load_file(f / "model.safetensors") for f in (run, stored / f"{name}-extended"))
    torch.testing.assert_close(now, then, atol=1e-5, rtol=1e-4)


def assert_same_run(run, released, tolerance=0):
    now, then = (load_file(folder / "model.safetensors") for folder in (run, released))
    torch.testing.assert_close(now, then, atol=tolerance, rtol=0)
    for line, was in zip(metrics(run), metrics(released), strict=True):
        assert (line["clients"], line["accuracy"]) == (was["clients"], was["accuracy"])
        assert line["train_loss"] == pytest.approx(was["train_loss"])


def sweep_key(run):
    return settings_in_key(Settings.parse(RunConfig.read(run).settings))


def is_as_released(name):
    """released.toml says which methods' results were changed on purpose."""
    settings = Settings.parse(program.SEEDED[name])
    return settings.method not in program.METHODS or bool(released_modules(settings, "method"))


@pytest.mark.parametrize("name", list(filter(is_as_released, program.SEEDED)))
def test_the_same_seed_gives_the_same_weights(stored, name, tmp_path):
    settings = program.TINY | program.SEEDED[name]

    fedsift.run(out=tmp_path / "run", **settings | {"scene": stored / settings["scene"]})

    assert all(line["update_norm"] > 0 for line in metrics(tmp_path / "run"))
    # Format 1's release averaged frozen weights at every step, and rounding moved them.
    had_drifted = name in ("chunked-frozen", "semi-centralized-frozen")
    assert_same_run(tmp_path / "run", stored / "seeded" / name, 1e-6 if had_drifted else 0)
    # If this fails, list the method's new option in released.toml, or sweeps run their cells again.
    assert sweep_key(tmp_path / "run") == sweep_key(stored / "seeded" / name)


def test_the_settings_in_a_runs_config_can_be_run_again(stored, tmp_path):
    run = released = stored / "seeded" / "gce"

    for again in (tmp_path / "from-the-releases", tmp_path / "from-todays"):
        settings = json.loads((run / "config.json").read_text())["settings"]
        fedsift.run(**settings | {"out": again})
        run = again

    assert_same_run(run, released)


@pytest.mark.parametrize("name", program.STOPPED)
def test_a_stopped_run_of_a_users_code_ends_as_an_unbroken_one(stored, name, tmp_path):
    run = shutil.copytree(stored / "stopped" / name, tmp_path / name)
    before = metrics(run)

    fedsift.resume(run)

    assert before == metrics(run)[:2]
    assert_same_run(run, stored / "seeded" / name)


def test_a_half_finished_sweep_runs_only_what_is_missing(stored, tmp_path):
    def files(run):
        return {path: path.stat().st_mtime_ns for path in run.rglob("*")}

    sweep = shutil.copytree(stored / "sweep", tmp_path / "sweep")
    listed = json.loads((sweep / "sweep.json").read_text())["cells"]
    runs = plain, stopped, sift = [sweep / cell["run"] for cell in listed]
    finished, begun = files(plain) | files(sift), metrics(stopped)

    planned = fedsift.sweep(stored / "sweep.toml", out=sweep, dry_run=True)
    cells = fedsift.sweep(stored / "sweep.toml", out=sweep, workers=1)

    assert [cell.state for cell in planned] == ["finished", "failed", "finished"]
    assert [(cell.state, cell.run) for cell in cells] == [("finished", run) for run in runs]
    assert set((sweep / "runs").iterdir()) == set(runs)
    assert files(plain) | files(sift) == finished
    assert begun == metrics(stopped)[:2]
    assert_same_run(stopped, plain)


def test_runs_and_sweeps_can_be_reported(stored, tmp_path):
    fedsift.report(stored / "sweep", stored / "steps", out=tmp_path / "page.html")

    assert len(read_csv(tmp_path / "page-files" / "runs.csv")) == 4


def test_provisioned_folders_serve_once_clients_pin_the_new_bundle(nginx, stored, tmp_path):
    """The steps under "Upgrading" in docs/deployment.md."""
    fed = shutil.copytree(stored / "fed", tmp_path / "fed")
    shards = {name: stored / "scene" / name for name in ("client-0", "client-1")}

    with Loopback(fed, shards, stored / "scene" / "test") as deployment:
        with pytest.raises((fedsift.InputError, fedsift.RunError), match="not pinned the bundle"):
            fedsift.run(on=fed, rounds=1, out=tmp_path / "refused")
        for name in shards:
            printed = re.search(r"(\w{64}) \(not pinned\)", deployment.log(name).read_text())
            config = deployment.folder(name) / "config" / "client.toml"
            config.write_text(
                config.read_text().replace("bundles = [", f'bundles = ["{printed[1]}",')
            )
            deployment.kill(name)
            deployment.start(name)
        logs = [deployment.log(name) for name in shards]
        wait_until(lambda: all(log.read_text().count("SuperNode ID") > 1 for log in logs))
        fedsift.run(on=fed, rounds=1, out=tmp_path / "run")

    assert metrics(tmp_path / "run")[0]["clients"] == list(shards)


def test_a_new_image_folder_holds_the_installed_bundle_and_no_key(tmp_path):
    """A party in Docker upgrades by taking this folder."""
    fedsift.provision_init(host="localhost", clients="unused", out=tmp_path / "new")
    image = tmp_path / "new" / "coordinator" / "image"
    code = f"import {build_bundle.__module__} as m; print(m.__file__, m.build_bundle().hash_str)"
    environment = os.environ | {"PYTHONPATH": str(image / "code")}

    said = subprocess.check_output([sys.executable, "-Bc", code], cwd=image, env=environment)

    file, bundle = said.decode().split()
    assert Path(file).is_relative_to(image)
    assert bundle == build_bundle().hash_str
    assert not any(b"PRIVATE KEY-" in f.read_bytes() for f in image.rglob("*") if f.is_file())


def test_an_exported_table_model_gives_the_releases_probabilities(stored, tmp_path):
    session, names = exported(stored / "pair", tmp_path)

    (found,) = session.run(None, table_inputs(read_csv(stored / "patients.csv"), names))

    np.testing.assert_allclose(found, np.load(stored / "shares.npy"), atol=1e-4)
    assert "not calibrated" in (tmp_path / "model.card.md").read_text()


@pytest.mark.parametrize("name", ["steps", "seeded/fedavg"])
def test_an_exported_network_predicts_the_same(stored, name, tmp_path):
    images = open_shard(stored / "scene" / "test").inputs[:50]

    session, _ = exported(stored / name, tmp_path)

    wanted = fedsift.load_model(stored / name).probabilities(images)
    np.testing.assert_allclose(session.run(None, {"images": images})[0], wanted, atol=1e-4)


def test_a_scenes_shard_is_corrected(stored, tmp_path):
    shard = open_shard(stored / "scene" / "client-0")
    evidence = gather_evidence(fedsift.load_model(stored / "steps"), shard)

    with open_journal(tmp_path, shard) as journal, closing(Session(evidence, journal)) as session:
        question = session.question
        session.act("label", question.suggested)
        write_results(session, tmp_path)

    changed = np.flatnonzero(open_shard(tmp_path / "client-0").labels != shard.labels)
    assert changed.tolist() == [question.index]
