"""`local`, under which each client trains alone."""

import shutil

import numpy as np
import pytest

import fedsift
from fed_protocol.run_format import RunConfig, Summary
from tests.deployment.threads import Threads
from tests.support import interrupted_in_round, model_bytes, patients, write_csv


@pytest.mark.parametrize(
    "settings",
    [{"method": "sift", "weight_averaging": 0.5}, {"method": "fedcorr"}, {"model": "linear"}],
    ids=str,
)
def test_a_client_gets_the_model_of_a_run_without_the_others(
    settings, train, small_scene, tmp_path
):
    for name in ("client-1", "test"):
        shutil.copytree(small_scene / name, tmp_path / "one" / name)
    with interrupted_in_round(3):
        train(strategy="local", rounds=4, out=tmp_path / "local", **settings)
    summary = fedsift.resume(tmp_path / "local")

    alone = train(scene=tmp_path / "one", rounds=4, **settings)

    assert model_bytes(tmp_path / "local" / "clients" / "client-1") == model_bytes(alone)
    assert summary.per_client["client-1"].auroc == Summary.read(alone).auroc
    audits = (
        fedsift.audit(run, small_scene / "client-1", out=run / "audit.csv").read_bytes()
        for run in (alone, tmp_path / "local" / "clients" / "client-1")
    )
    assert len(set(audits)) == 1
    for measure in ("accuracy", "auroc"):
        each = [getattr(own, measure) for own in summary.per_client.values()]
        assert getattr(summary, measure) == pytest.approx(np.mean(each))


def test_it_is_the_baseline_that_evaluate_trains(tmp_path, caplog):
    for seed, name in enumerate(("north", "south")):
        table = write_csv(tmp_path / f"{name}.csv", patients(60 + 60 * seed, seed))
        fedsift.import_data(table, label_column="outcome", holdout=0.3, out=tmp_path / "all" / name)
    fedsift.run(scene=tmp_path / "all", out=tmp_path / "joint")

    local = fedsift.run(scene=tmp_path / "all", strategy="local", out=tmp_path / "local")

    north, own = tmp_path / "all" / "north", local.per_client["north"]
    assert RunConfig.read(tmp_path / "local").settings["model"] == "linear"
    assert local.size == sum(each.size for each in local.per_client.values())
    for found in (
        fedsift.evaluate(tmp_path / "joint", north).joining.alone,
        fedsift.evaluate(tmp_path / "local", north),
    ):
        assert found.confusion == own.confusion
        assert found.calibration_error == pytest.approx(own.calibration_error, abs=1e-5)
    assert "largest one's model" not in caplog.text
    fedsift.load_model(tmp_path / "local")
    assert "largest one's model" in caplog.text
    assert model_bytes(tmp_path / "local") == model_bytes(tmp_path / "local/clients/south")


def test_what_makes_no_sense_alone_is_refused(train, small_scene, tmp_path):
    site = Threads(tmp_path / "site", [small_scene / "client-0"], small_scene / "test")

    with pytest.raises(fedsift.InputError, match="Leave out --fraction"):
        train(strategy="local", fraction=0.5)
    with pytest.raises(fedsift.InputError, match="fedsift evaluate"):
        site.run(strategy="local", grid="flower")
    with pytest.raises(fedsift.InputError, match="one client's model"):
        fedsift.resume(train(strategy="local") / "clients" / "client-0")
