"""Models and methods of users' that the engine must not get wrong."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import fedsift
from tests import plugins
from tests.deployment.threads import Threads
from tests.support import interrupted_in_round, metrics, model_bytes

FROZEN = "tests.plugins:frozen_body"
HEAD_BYTES = 4 * (256 * 10 + 10)


@pytest.mark.parametrize("strategy", ["chunked", "weighted-fedavg"])
def test_a_loss_that_clears_the_gradients_trains_as_any_other(strategy, train):
    cleared = train(strategy=strategy, method="tests.plugins:ClearingGradients")

    assert model_bytes(cleared) == model_bytes(train(strategy=strategy))


def test_a_method_knows_the_scheduled_rate(train):
    run = train(method="tests.plugins:TellingTheRate", lr=0.5, lr_schedule="step")

    assert [line["reports"]["client-0"]["lr"] for line in metrics(run)] == [0.5, 0.05]


@pytest.mark.parametrize(
    ("model", "norm"), [("pretrained_norm", "frozen"), ("dropout_and_norm", "group")]
)
def test_loaded_statistics_are_kept_under_a_step_strategy(model, norm, train):
    run = train(strategy="chunked", model=f"tests.plugins:{model}", rounds=1)

    assert json.loads((run / "config.json").read_text())["settings"]["norm"] == norm
    kept = load_file(run / "model.safetensors").get("2.running_var")
    assert kept is None if norm == "group" else kept.tolist() == [3] * 32


def test_a_large_summary_is_refused_at_the_start_unless_declared(train, tmp_path):
    with pytest.raises(fedsift.InputError, match=r"9\.2 MiB, and the limit is 4 MiB"):
        train(method="tests.plugins:Verbose")
    assert list(tmp_path.iterdir()) == []

    run = train(method="tests.plugins:DeclaredVerbose", rounds=1)

    assert metrics(run)[0]["reports"]["server"]["heard"] == 4 * 2_400_000


@pytest.fixture
def first_weights(tmp_path):
    """Frozen weights that no client can rebuild from the seed."""
    torch.manual_seed(5)
    save_file(plugins.frozen_body((1, 8, 8), 10).state_dict(), tmp_path / "first.safetensors")
    return tmp_path / "first.safetensors"


def test_frozen_weights_stay_out_of_the_rounds(train, first_weights, tmp_path):
    settings = {"model": FROZEN, "init_weights": first_weights, "rounds": 3, "lr": 0.1}
    unbroken = train(**settings)
    with interrupted_in_round(2):
        train(out=tmp_path / "stopped", **settings)
    first = load_file(first_weights)
    first_weights.unlink()

    fedsift.resume(tmp_path / "stopped")

    assert metrics(unbroken)[0]["bytes"] == pytest.approx(4 * 2 * HEAD_BYTES, rel=0.02)
    assert metrics(unbroken)[-1]["accuracy"] > 0.4  # so the clients trained on the right body
    assert torch.equal(load_file(unbroken / "model.safetensors")["1.weight"], first["1.weight"])
    assert model_bytes(tmp_path / "stopped") == model_bytes(unbroken)
    (unbroken / "checkpoint" / "frozen.safetensors").unlink()
    with pytest.raises(fedsift.InputError, match=r"frozen\.safetensors is missing"):
        fedsift.resume(unbroken, rounds=4)


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_frozen_weights_reach_a_deployed_client_once_at_most(
    is_rebuilt, train, first_weights, small_scene, tmp_path
):
    site = Threads(tmp_path / "site", sorted(small_scene.glob("client-*")), small_scene / "test")
    site.allow(FROZEN)
    kinds = []
    site.tamper = lambda name, request, reply: kinds.append(request.metadata.message_type) or reply
    settings = {"model": FROZEN, "init_weights": "auto" if is_rebuilt else first_weights}

    run = site.run(grid="flower", **settings)
    assert model_bytes(run) == model_bytes(train(**settings))
    site.run(resume="run", rounds=3)

    assert kinds.count("query.frozen") == (0 if is_rebuilt else 4)
    assert model_bytes(site.folder / "client-1" / "latest") == model_bytes(run)


def test_a_frozen_parameter_that_the_model_moves_still_travels(train):
    assert metrics(train(model="tests.plugins:counting_body"))[0]["bytes"] > 20 * HEAD_BYTES


@pytest.mark.parametrize(
    "settings", [{"method": "tests.plugins:Remembering"}, {"strategy": "scaffold"}], ids=str
)
@pytest.mark.parametrize("deleted", ["", "client-2"])
def test_a_resume_without_the_clients_state_is_refused(settings, deleted, train):
    run = train(**settings)
    before = model_bytes(run)
    shutil.rmtree(run / "checkpoint" / "clients" / deleted)

    with pytest.raises(fedsift.InputError, match=r"client-2 lacks .* round 2.*checkpoint/clients"):
        fedsift.resume(run, rounds=3)

    assert (model_bytes(run), len(metrics(run))) == (before, 2)
