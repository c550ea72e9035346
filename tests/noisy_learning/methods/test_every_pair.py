import json
import shutil

import pytest
import safetensors.torch

import fedsift
from fedsift_base.registry import look_up
from noisy_learning.methods import METHODS
from noisy_learning.methods.base import Method
from server_app.storage.run_folder import RunFolder
from tests.support import STRATEGIES, metrics

REFUSED = {
    ("fednoro", strategy): "sets the weights of an average" for strategy in STRATEGIES[2:]
} | {("fedcorr", strategy): "locally trained models" for strategy in STRATEGIES[3:]}
# To a strategy each of these is `ce` with another formula, so one strategy is enough.
LOSSES = ("rce", "nrce", "nce", "ngce", "nmae", "focal", "nfocal")
PAIRS = [(m, s) for m in METHODS for s in STRATEGIES if m not in LOSSES and (m, s) not in REFUSED]
QUICK = {"model": "mlp", "rounds": 4, "batch_size": 40, "optimizer": "adam", "lr": 0.004}
# So that the mechanisms are at work before the stop and after it.
OPTIONS = {
    "feddiv": "coverage=0",
    "fednoro": "min-gap=0",
    "fedcorr": "sorting=0.5,clean-only=0.25,min-gap=0,confidence=0.2",
}
AT_WORK = {
    "feddiv": "kept",
    "fednoro": "noisy",
    "fedcorr": "relabelled",
    "coteaching": "forget_rate",
}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    out = tmp_path_factory.mktemp("methods") / "scene"
    return fedsift.build("digits", out=out, clients=3, samples=240, noise="local-sym=0.0,0.5")


@pytest.fixture(scope="module")
def scene_with_a_clean_client(tmp_path_factory):
    out = tmp_path_factory.mktemp("methods") / "scene"
    return fedsift.build("digits", out=out, clients=3, samples=240, noise="share-sym=0.67,0.4,0.5")


def train(scene, out, method, strategy="weighted-fedavg", **changes):
    settings = QUICK | changes
    if method in ("fednoro", "fedcorr"):  # they sort clients early, so the model must learn fast
        settings["local_epochs"] = 4
    settings.setdefault("method_options", OPTIONS.get(method, ""))
    fedsift.run(scene=scene, out=out, method=method, strategy=strategy, workers=1, **settings)
    return (out / "model.safetensors").read_bytes()


def hold_to_its_summary_spec(name, monkeypatch):
    def checked(method, *arguments):
        state, summary = summarise(method, *arguments)
        assert summary.keys() <= method.summary_spec().keys()
        return state, summary

    kind = look_up("method", name, METHODS)
    if (summarise := kind.summarise) is not Method.summarise:
        monkeypatch.setattr(kind, "summarise", checked)


@pytest.mark.parametrize("method", LOSSES)
def test_a_loss_learns(scene, tmp_path, method):
    train(scene, tmp_path / "run", method)
    assert metrics(tmp_path / "run")[-1]["accuracy"] > 0.3


@pytest.mark.parametrize(("method", "strategy"), PAIRS)
def test_trains_and_resumes_to_the_same_weights(request, tmp_path, monkeypatch, method, strategy):
    scene = request.getfixturevalue("scene_with_a_clean_client" if method == "fednoro" else "scene")
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    hold_to_its_summary_spec(method, monkeypatch)
    weights = train(scene, whole, method, strategy)
    assert all(line["update_norm"] > 0 for line in metrics(whole))
    assert max(line["accuracy"] for line in metrics(whole)) > 0.3
    if method in AT_WORK:
        late = [report for line in metrics(whole)[2:] for report in line["reports"].values()]
        assert any(n > 0 for r in late for name, n in r.items() if name.startswith(AT_WORK[method]))
    commit = RunFolder.commit

    def stop_in_round_3(folder, line, checkpoint):
        if line.round == 3:
            raise fedsift.RunError("stopped")
        commit(folder, line, checkpoint)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "commit", stop_in_round_3)
        with pytest.raises(fedsift.RunError, match="stopped"):
            train(scene, broken, method, strategy)
    fedsift.resume(broken)
    assert (broken / "model.safetensors").read_bytes() == weights
    assert [line["reports"] for line in metrics(broken)] == [
        line["reports"] for line in metrics(whole)
    ]


@pytest.mark.parametrize(("method", "strategy"), REFUSED)
def test_a_refused_pair_gives_its_reason(scene, tmp_path, method, strategy):
    with pytest.raises(fedsift.InputError, match=REFUSED[method, strategy]):
        train(scene, tmp_path / "run", method, strategy)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("method", [name for name in METHODS if name not in LOSSES])
def test_the_truth_and_the_recipe_play_no_part(scene, tmp_path, method):
    blind = shutil.copytree(scene, tmp_path / "blind")
    shutil.rmtree(blind / "truth")
    manifest = json.loads((blind / "scene.json").read_text())
    manifest["recipe"] = dict.fromkeys(manifest["recipe"], "global-asym=0.9")
    (blind / "scene.json").unlink()
    (blind / "scene.json").write_text(json.dumps(manifest))
    assert train(blind, tmp_path / "without", method) == train(scene, tmp_path / "with", method)


def test_clients_on_one_worker_keep_their_own_mixtures(scene, tmp_path):
    train(scene, tmp_path / "run", "m-dyr-h", local_epochs=4)
    reports = metrics(tmp_path / "run")[-1]["reports"]
    kept = {
        path.parent.parent.name: safetensors.torch.load_file(path)
        for path in (tmp_path / "run").rglob("4-1.safetensors")
    }
    assert len({tuple(state["table"].tolist()) for state in kept.values()}) == 3
    for client, state in kept.items():
        assert reports[client]["noise_rate"] == float(state["noise_rate"])


def test_coteaching_records_its_rate_in_a_run_of_two_rounds(scene, tmp_path):
    out = tmp_path / "run"
    train(scene, out, "coteaching", rounds=2, batch_size=79, method_options="forget-rate=0.3")
    assert [line["reports"]["client-0"]["forget_rate"] for line in metrics(out)] == [0, 0.3]
    weights = safetensors.torch.load_file(out / "model.safetensors")
    assert not weights["first.1.weight"].allclose(weights["second.1.weight"], atol=0.01)
