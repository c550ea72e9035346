"""Whole runs of Flower's stock strategies."""

import pytest
import torch

import fedsift
from fed_protocol.run_format import read_metrics
from server_app.storage.run_folder import RunFolder
from tests.noisy_learning.models.tiny import assert_same, make_scene, saved_model, train


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return make_scene(tmp_path_factory.mktemp("stock") / "scene", size=144, clients=6)


@pytest.mark.parametrize("name", ["fedprox", "fedadam", "fedmedian", "fedtrimmedavg", "krum"])
def test_it_learns_and_resumes_to_the_same_weights(name, scene, tmp_path, monkeypatch):
    settings = {"strategy": name, "rounds": 5, "fraction": 0.9, "lr": 0.05}
    assert train(scene, tmp_path / "whole", **settings).accuracy == 1
    assert len({tuple(line.clients) for line in read_metrics(tmp_path / "whole", 5)}) > 1
    commit = RunFolder.commit

    def fail_in_round_3(folder, line, checkpoint):
        if line.round == 3:
            raise fedsift.RunError("The disk is full.")
        commit(folder, line, checkpoint)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "commit", fail_in_round_3)
        with pytest.raises(fedsift.RunError, match=r"2 round\(s\) are kept"):
            train(scene, tmp_path / "broken", **settings)
    fedsift.resume(tmp_path / "broken")

    weights = saved_model(tmp_path / "whole")
    assert_same(saved_model(tmp_path / "broken"), weights)
    assert_same(weights["1.num_batches_tracked"], torch.tensor(5 * 3))


def test_variances_stay_positive_under_large_adam_steps(scene, tmp_path):
    train(scene, tmp_path / "run", strategy="fedadam", strategy_options="eta=2", rounds=3)
    weights = saved_model(tmp_path / "run")
    assert min(weights["1.running_var"].min(), weights["5.running_var"].min()) > 0


def test_the_proximal_term_shortens_the_update(scene, tmp_path):
    def update_norm(folder, **settings):
        train(scene, tmp_path / folder, local_epochs=2, momentum=0, **settings)
        return read_metrics(tmp_path / folder, 1)[0].update_norm

    free = update_norm("free", strategy="fedprox", strategy_options="proximal-mu=0")
    assert free == pytest.approx(update_norm("fedavg"), rel=1e-4)
    assert update_norm("held", strategy="fedprox", strategy_options="proximal-mu=80") < free / 2


@pytest.mark.parametrize(
    ("name", "options", "fraction", "message"),
    [
        ("krum", "num-malicious-nodes=2", 1, "needs 7 clients.*has 6.*lower num-malicious-nodes"),
        ("krum", "", 0.4, "needs 3 clients.*has 2.*--fraction"),
        ("fedtrimmedavg", "", 0.4, "needs 3 clients.*has 2"),
        ("fedtrimmedavg", "beta=0.5", 1, "less than 0.5"),
        ("fedadam", "beta-1=1", 1, "less than 1"),
        ("fedadam", "tau=0", 1, "tau"),
        ("fedprox", "proximal-mu=-1", 1, "proximal-mu"),
        ("fedprox", "proximal=1", 1, "Did you mean 'proximal-mu'"),
        ("fedmedian", "beta=0.1", 1, "Unknown fedmedian option"),
    ],
)
def test_impossible_settings_are_refused(name, options, fraction, message, scene, tmp_path):
    with pytest.raises(fedsift.InputError, match=message):
        train(scene, tmp_path / "run", strategy=name, strategy_options=options, fraction=fraction)
    assert not (tmp_path / "run").exists()
