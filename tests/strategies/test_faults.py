"""Clients that misbehave, or set limits of their own."""

import shutil

import numpy as np
import pytest
from flwr.app import Message
from safetensors.torch import load_file

from client_app.app import app
from fed_protocol import messages as m
from fed_protocol.settings import Settings
from fed_protocol.transport.local import LocalGrid
from fed_protocol.transport.workers import InProcess
from fedsift_base.errors import InputError, RunError
from fedsift_base.events import ClientAbsent, Fallback, subscribed
from noisy_data.storage.scene import open_scene
from noisy_data.storage.shard import Part, write_shard
from server_app.runner.coordinator import run_on_grid
from server_app.runner.launch import new_launch
from tests.support import STRATEGIES, metrics, model_bytes

FAULTS = {
    "NaN": lambda arrays: {name: array * np.float32("nan") for name, array in arrays.items()},
    "wrong shape": lambda arrays: {name: array[1:] for name, array in arrays.items()},
}


class Tampering(InProcess):
    """Passes the second node's replies to training requests through `change`."""

    def __init__(self, change):
        super().__init__(app)
        self.change = change
        self.requests = []

    def submit(self, message, context):
        self.requests.append(message)
        super().submit(message, context)

    def collect(self, message_id):
        reply = super().collect(message_id)
        if reply and reply.metadata.src_node_id == 3 and "train" in reply.metadata.message_type:
            return self.change(reply)
        return reply


def spoiling(fault):
    def change(reply: Message):
        for key, record in reply.content.array_records.items():
            reply.content[key] = m.to_record(FAULTS[fault](m.from_record(record)))
        return reply

    return change


@pytest.fixture
def run_with(small_scene, tmp_path):
    def run(runner=None, second_node=(), out="run", **settings):
        values = {"scene": small_scene, "out": tmp_path / out, "rounds": 2, "batch_size": 16}
        nodes = [{"partition-id": index} for index in range(4)]
        nodes[1].update(second_node)
        with LocalGrid(runner or InProcess(app), nodes) as grid:
            run_on_grid(new_launch(Settings.parse(values | settings), "local"), grid)
        return tmp_path / out

    return run


@pytest.fixture
def sizes(small_scene):
    return [shard.manifest.size for shard in open_scene(small_scene).clients]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_bad_reply_is_left_out_and_named(strategy, fault, run_with, sizes):
    run = run_with(Tampering(spoiling(fault)), strategy=strategy)

    for line in metrics(run):
        assert list(line["absent"]) == ["client-1"]
        assert fault in line["absent"]["client-1"]
        assert line["clients"] == ["client-0", "client-2", "client-3"]
        assert line["samples"] == sum(sizes) - sizes[1]
    assert all(t.isfinite().all() for t in load_file(run / "model.safetensors").values())


def test_a_silent_client_is_left_out_and_named(run_with):
    run = run_with(Tampering(lambda reply: None), timeout=0.05)

    assert "no reply" in metrics(run)[0]["absent"]["client-1"]


def test_too_few_clients_fail_the_run_without_a_score(run_with, tmp_path):
    with pytest.raises(RunError, match=r"3 client.* --min-clients is 4: client-1 sent NaN"):
        run_with(Tampering(spoiling("NaN")), min_clients=4)

    assert metrics(tmp_path / "run") == []
    assert not (tmp_path / "run" / "summary.json").exists()


@pytest.mark.parametrize(
    ("config", "reason"),
    [({"allow-gradients": False}, "gradient requests"), ({"min-chunk": 999}, "fewer samples")],
)
def test_a_client_sits_out_of_steps_by_its_own_rules(config, reason, run_with):
    stepwise = run_with(second_node=config, strategy="chunked")
    averaged = run_with(second_node=config, out="averaged")

    assert reason in metrics(stepwise)[0]["absent"]["client-1"]
    assert metrics(averaged)[0]["absent"] == {}


def test_the_planner_respects_a_clients_smallest_chunk(run_with):
    runner = Tampering(lambda reply: reply)

    run_with(runner, {"min-chunk": 20}, strategy="chunked")

    chunks = [r for r in runner.requests if r.metadata.message_type == m.GRADIENT]
    smallest = {
        node: min(m.read_values(r)["count"] for r in chunks if r.metadata.dst_node_id == node)
        for node in (2, 3)
    }
    assert smallest == {2: 8, 3: 20}


def reworded(small_scene, folder, classes):
    """Client 1's shard, with its classes listed as `classes`."""
    shard = open_scene(small_scene).clients[1]
    task = shard.manifest.task
    labels = np.array([classes.index(task.classes[label]) for label in shard.labels])
    shutil.rmtree(folder, ignore_errors=True)
    task = task.model_copy(update={"classes": tuple(classes)})
    write_shard(folder, task, Part(shard.inputs, labels, shard.ids))
    return {"shard": str(folder)}


def test_classes_are_matched_by_name(run_with, small_scene, tmp_path):
    held = sorted({str(label) for label in open_scene(small_scene).clients[1].labels})
    assert len(held) < 10
    node = reworded(small_scene, tmp_path / "client-1", held[::-1])

    assert model_bytes(run_with(second_node=node)) == model_bytes(run_with(out="plain"))


def test_a_class_that_the_run_has_not_stops_it_before_training(run_with, small_scene, tmp_path):
    node = reworded(small_scene, tmp_path / "client-1", [*"0123456789", "cat"])

    with pytest.raises(InputError, match=r"client-1 has the class.*cat"):
        run_with(second_node=node)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("method", "summary"),
    [
        ("sift", {"agreeing": np.ones(3)}),
        ("sift", {"agreeing": -np.ones(4)}),
        ("sift", {"class_sizes": np.ones((10, 2), np.float32)}),
        ("sift", {"class_sizes": np.ones(10, np.uint64)}),
        ("coteaching", {"noise_rate": np.ones(2)}),
        ("feddiv", {"mixture": np.ones(6)}),
        ("fednoro", {"class_losses": np.ones(0)}),
        ("fedcorr", {"lid": np.ones(2)}),
    ],
)
def test_a_malformed_summary_leaves_its_client_out(method, summary, run_with):
    def change(reply):
        reply.content[m.NOTES] = m.to_notes(summary)
        return reply

    events = []
    with subscribed(events.append):
        (line,) = metrics(run_with(Tampering(change), method=method, rounds=1))

    reason = f"sent a malformed summary, in '{next(iter(summary))}'"
    assert line["absent"] == {"client-1": reason}
    assert ClientAbsent(client="client-1", reason=reason, round=1) in events


def test_a_fallback_is_an_event(run_with):
    def change(reply):
        reply.content[m.NOTES] = m.to_notes({"fallback": np.array(True)})
        return reply

    events = []
    with subscribed(events.append):
        run_with(Tampering(change), rounds=1)

    assert Fallback(round=1, parties=["client-1"]) in events
