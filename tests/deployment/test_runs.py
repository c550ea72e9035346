"""Deployed runs over the stream: results, scoring, absences, and what a client lets out."""

import json
import logging
import re
import shutil

import numpy as np
import pytest
from flwr.app import ConfigRecord, MetricRecord

import fedsift
from fed_protocol import messages as m
from fed_protocol.transport.stream import client as stream_client
from fed_protocol.transport.stream import grid as stream_grid
from noisy_data.storage.scene import open_scene
from noisy_data.storage.shard import open_shard
from server_app.clients import deployed
from server_app.runner.deployed import run_deployed
from tests.deployment.threads import Threads
from tests.support import STRATEGIES, interrupted_in_round, metrics, model_bytes, wait_until

MODEL, METHOD = "tests.plugins:dropout_and_norm", "tests.plugins:Remembering"
INDISCREET = "tests.deployment.plugins:Indiscreet"


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(stream_grid, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(stream_client, "GIVE_UP_SECONDS", 2)
    monkeypatch.setattr(deployed, "LOOK_SECONDS", 0.01)


@pytest.fixture
def site(small_scene, tmp_path):
    return Threads(tmp_path / "site", sorted(small_scene.glob("client-*")), small_scene / "test")


@pytest.fixture(scope="module")
def held_out_scene(tmp_path_factory):
    out = tmp_path_factory.mktemp("held") / "scene"
    return fedsift.build("digits", out=out, clients=3, samples=400, holdout=0.2)


@pytest.fixture
def site_without_test(held_out_scene, tmp_path):
    return Threads(tmp_path / "site", sorted(held_out_scene.glob("client-*")), tmp_path / "none")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_stream_gives_the_local_weights_and_the_bytes_it_announced(
    strategy, site, train, caplog
):
    settings = {"strategy": strategy, "model": MODEL, "method": METHOD}
    site.allow(MODEL, METHOD)
    with caplog.at_level(logging.INFO, "fedsift"):
        run = site.run(**settings)
    (megabytes,) = re.findall(r"A round: .* and ([\d.]+) MB", caplog.text)

    assert model_bytes(run) == model_bytes(train(**settings))
    assert float(megabytes) == pytest.approx(metrics(run)[0]["bytes"] / 1e6, abs=0.006)


def test_the_flower_grid_gives_the_same_weights(site, train):
    assert model_bytes(site.run(grid="flower")) == model_bytes(train())


def test_each_client_ends_with_a_run_folder_free_of_the_coordinators_choices(site, tmp_path):
    site.allow(METHOD)
    site.nodes["client-2"]["device"] = "cpu"

    run = site.run(method=METHOD)

    own = site.folder / "client-2" / "latest"
    settings = json.loads((own / "config.json").read_text())["settings"]
    assert own.resolve().name == json.loads((run / "config.json").read_text())["run_id"]
    assert model_bytes(own) == model_bytes(run)
    assert (settings["out"], settings["device"], settings["method"]) == ("", "cpu", METHOD)
    assert list(own.glob("checkpoint/clients/client-2/*/2-1.safetensors"))
    with pytest.raises(fedsift.InputError, match="a client's copy"):
        fedsift.resume(own)


def test_without_a_test_shard_the_held_out_parts_score_the_run(site_without_test, held_out_scene):
    seen = {}

    def note(name, request, reply):
        if request.metadata.message_type == m.EVALUATE:
            seen[name] = dict(reply[m.METRICS])
        return reply

    site_without_test.tamper = note
    run = site_without_test.run(rounds=4, lr=0.05)

    sizes = [open_shard(shard).manifest.size for shard in held_out_scene.glob("client-*/holdout")]
    assert sorted(each["num-examples"] for each in seen.values()) == sorted(sizes)
    right = sum(each["num-examples"] * each["accuracy"] for each in seen.values())
    summary = json.loads((run / "summary.json").read_text())
    trained = sum(shard.manifest.size for shard in open_scene(held_out_scene).clients)
    assert (summary["evaluated_on"], summary["samples"]) == ("client-holdout", 4 * trained)
    assert summary["accuracy"] == pytest.approx(right / sum(sizes))
    assert summary["accuracy"] > 0.5


def test_stock_supernodes_train_without_a_provisioned_coordinator(site_without_test, tmp_path):
    flower, out = site_without_test.flower, tmp_path / "stock"

    with pytest.raises(fedsift.InputError, match="stream grid needs"):
        run_deployed(flower, {"out": out, "grid": "stream"}, "", None)
    with site_without_test.in_turn():
        run_deployed(flower, {"out": out, "rounds": 1}, "", None)

    assert metrics(out)[0]["clients"] == ["client-0", "client-1", "client-2"]


def test_an_impossible_score_is_left_out_and_named(site_without_test):
    def boast(name, request, reply):
        if name == "client-0" and request.metadata.message_type == m.EVALUATE:
            reply[m.METRICS] = MetricRecord({"num-examples": 1, "accuracy": 7.0, "loss": 0.0})
        return reply

    site_without_test.tamper = boast
    line = metrics(site_without_test.run(rounds=1))[0]

    assert line["unscored"] == {"client-0": "sent an impossible score"}
    assert line["accuracy"] <= 1


def test_a_held_out_part_below_the_smallest_chunk_is_not_offered(site_without_test):
    for config in site_without_test.nodes.values():
        config["min-chunk"] = 50

    with pytest.raises(fedsift.InputError, match="Nothing can score this run"):
        site_without_test.run()


def spoilt(record, change):
    return m.to_record({name: change(array) for name, array in m.from_record(record).items()})


FAULTS = {
    "NaN": lambda key, reply: {key: spoilt(reply[key], lambda array: array * np.float32("nan"))},
    "wrong shape": lambda key, reply: {key: spoilt(reply[key], lambda array: array[1:])},
    "oversized": lambda key, reply: {"more": ConfigRecord({"more": bytes(2**23)})},
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("strategy", "grid"), [("chunked", "stream"), ("cycle", "stream"), ("fedavg", "flower")]
)
def test_a_bad_reply_is_an_absence(strategy, grid, fault, site):
    def spoil(name, request, reply):
        if name == "client-1" and reply.array_records:
            reply.update(FAULTS[fault](next(iter(reply.array_records)), reply))
        return reply

    site.tamper = spoil
    line = metrics(site.run(strategy=strategy, grid=grid, rounds=1))[0]

    assert list(line["absent"]) == ["client-1"]
    assert fault in line["absent"]["client-1"]
    assert line["clients"] == ["client-0", "client-2", "client-3"]


def test_an_errors_text_stays_with_the_client(site, caplog):
    site.allow(INDISCREET)

    with caplog.at_level(logging.DEBUG), pytest.raises(fedsift.RunError) as failure:
        site.run(method=INDISCREET)

    assert re.search(r"client-0 failed with ValueError at plugins.py:\d+", str(failure.value))
    at_server = [r.getMessage() for r in caplog.records if r.name == "fedsift"]
    assert "patient-0042" not in "".join([str(failure.value), *at_server])
    assert "patient-0042" in caplog.text


def test_a_damaged_shards_path_stays_with_the_client(site, small_scene, tmp_path):
    shard = shutil.copytree(small_scene / "client-1", tmp_path / "ward-7")
    (shard / "labels.npy").write_bytes(b"")
    site.nodes["client-1"]["shard"] = str(shard)

    reason = metrics(site.run(rounds=1))[0]["absent"]["client-1"]

    assert "InputError" in reason
    assert "ward-7" not in reason


@pytest.mark.parametrize("choice", [{"method": METHOD}, {"model": MODEL}])
def test_a_client_imports_only_what_it_has_listed(choice, site):
    site.allow(MODEL, METHOD)
    del site.nodes["client-3"]["allow-imports"]

    line = metrics(site.run(rounds=1, **choice))[0]

    assert list(line["absent"]) == ["client-3"]
    assert "not in this client's allow-imports" in line["absent"]["client-3"]


def test_a_shard_below_the_smallest_chunk_sits_out_of_every_strategy(site):
    site.nodes["client-0"]["min-chunk"] = 999

    assert "fewer samples" in metrics(site.run(rounds=1))[0]["absent"]["client-0"]


def test_too_few_clients_stop_the_run_before_it_writes(site, monkeypatch):
    monkeypatch.setattr(deployed, "JOIN_SECONDS", 2)
    site.flower.offline = {"client-1"}

    with pytest.raises(fedsift.InputError, match=r"--min-clients is 4.\n.*client-1 is not conn"):
        site.run(min_clients=4)

    assert not (site.folder / "run").exists()


def test_one_client_joins_late_and_another_is_revoked(site, monkeypatch):
    def change_the_roster(name, request, reply):
        if request.metadata.message_type == m.TRAIN and "client-1" in site.flower.offline:
            site.flower.offline = {"client-2"}
            (site.site.roster / "client-2.pub").unlink(missing_ok=True)
            wait_until(lambda: sorted(boards[0].connected()) == [2, 3, 5])
        return reply

    boards, make = [], stream_grid.StreamGrid.__init__
    monkeypatch.setattr(
        stream_grid.StreamGrid,
        "__init__",
        lambda self, flower, board: boards.append(board) or make(self, flower, board),
    )
    monkeypatch.setattr(deployed, "JOIN_SECONDS", 2)
    site.flower.offline, site.tamper = {"client-1"}, change_the_roster

    first, second = metrics(site.run(strategy="cycle"))

    assert first["absent"] == {"client-1": "is not connected", "client-2": "lost its connection"}
    assert second["absent"] == {"client-2": "was revoked"}
    assert second["clients"] == ["client-0", "client-1", "client-3"]


def test_a_resume_gives_the_unbroken_weights(site, train):
    site.allow(METHOD)
    with interrupted_in_round(3):
        site.run(method=METHOD, rounds=4)

    assert model_bytes(site.run(resume="run")) == model_bytes(train(method=METHOD, rounds=4))


def test_a_resume_goes_on_without_a_client_that_the_method_remembers(site):
    site.run(method="feddiv", rounds=3, lr=0.05, local_epochs=5)
    site.flower.offline = {"client-0", "client-1"}
    for name in site.flower.offline:
        (site.site.roster / f"{name}.pub").unlink()

    assert metrics(site.run(resume="run", rounds=4))[3]["clients"] == ["client-2", "client-3"]


def test_a_client_with_state_refuses_to_go_on_with_another_shard(site, small_scene):
    site.allow(METHOD)
    site.run(method=METHOD)
    site.nodes["client-0"]["shard"] = str(small_scene / "test")

    line = metrics(site.run(resume="run", rounds=3))[2]

    assert "not the one with which it began" in line["absent"]["client-0"]
