"""The seams between a strategy and its clients, with SCAFFOLD as their proof."""

import ast
import importlib
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fedsift
from fed_protocol import transforms
from fed_protocol.transforms.base import Transform
from noisy_data.storage.scene import open_scene
from noisy_learning.training.learner import sample_order
from tests.conftest import ROOT
from tests.deployment.threads import Threads
from tests.support import interrupted_in_round, metrics, model_bytes

SCAFFOLD = ROOT / "strategies" / "fedavg" / "scaffold.py"
PACKAGES = "fedsift|server_app|client_app|strategies|fed_protocol|noisy_\\w+|fedsift_base"
PLAIN_SGD = {"model": f"{__name__}:from_zero", "momentum": 0, "weight_decay": 0, "lr": 0.05}


def from_zero(shape, classes):
    layer = torch.nn.Linear(64, classes, bias=False)
    torch.nn.init.zeros_(layer.weight)
    return torch.nn.Sequential(torch.nn.Flatten(), layer)


def as_in_the_paper(scene, takes_part):
    """Algorithm 1 with option II, clients counting by their sizes."""
    shards, task = open_scene(scene).clients, open_scene(scene).test.manifest.task
    sizes = {shard.manifest.name: shard.manifest.size for shard in shards}
    x, own = torch.zeros(10, 64), dict.fromkeys(sizes, torch.zeros(10, 64))
    for number, names in enumerate(takes_part, 1):
        c, ends = sum(own[name] * sizes[name] for name in sizes) / sum(sizes.values()), {}
        for shard in (each for each in shards if each.manifest.name in names):
            name, y = shard.manifest.name, x
            inputs = (torch.tensor(shard.inputs).flatten(1) / 255 - task.mean[0]) / task.std[0]
            batches = sample_order(1, name, number, 0, sizes[name]).split(32)
            for rows in batches:
                labels = torch.nn.functional.one_hot(torch.tensor(shard.labels)[rows].long(), 10)
                gradient = ((inputs[rows] @ y.T).softmax(1) - labels).T @ inputs[rows] / len(rows)
                y = y - 0.05 * (gradient - own[name] + c)
            own[name], ends[name] = own[name] - c + (x - y) / (len(batches) * 0.05), y
        x = sum(ends[name] * sizes[name] for name in names) / sum(sizes[name] for name in names)
    return x


def weight_of(run):
    return load_file(run / "model.safetensors")["1.weight"]


@pytest.fixture
def site(small_scene, tmp_path):
    return Threads(tmp_path / "site", sorted(small_scene.glob("client-*")), small_scene / "test")


def test_scaffold_follows_the_paper_with_sampling_and_across_a_resume(train, small_scene, tmp_path):
    run = tmp_path / "stopped"
    with interrupted_in_round(3):
        train(out=run, strategy="scaffold", rounds=5, fraction=0.75, **PLAIN_SGD)
    fedsift.resume(run)

    expected = as_in_the_paper(small_scene, [line["clients"] for line in metrics(run)])
    assert torch.allclose(weight_of(run), expected, atol=1e-5)


def test_state_from_a_round_whose_reply_was_lost_is_undone(site, small_scene):
    def lose(name, request, reply):
        if name == "client-1" and request.metadata.group_id in ("2", "3"):
            del reply["change"]
        return reply

    site.allow(PLAIN_SGD["model"])
    site.tamper = lose
    run = site.run(strategy="scaffold", rounds=5, grid="flower", **PLAIN_SGD)

    takes_part = [line["clients"] for line in metrics(run)]
    assert list(map(len, takes_part)) == [4, 3, 3, 4, 4]
    assert torch.allclose(weight_of(run), as_in_the_paper(small_scene, takes_part), atol=1e-5)


def test_scaffold_works_as_a_users_file_where_it_is_allowed(site, train, tmp_path, monkeypatch):
    source = re.sub(rf"from ({PACKAGES})\b\S* import", "from fedsift import", SCAFFOLD.read_text())
    (tmp_path / "drift.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "drift", raising=False)
    importlib.invalidate_caches()
    site.allow("drift:Scaffold")

    run = site.run(strategy="drift:Scaffold", grid="flower")
    del site.nodes["client-3"]["allow-imports"]
    wary = site.run(strategy="drift:Scaffold", grid="flower", out="wary")

    assert model_bytes(run) == model_bytes(train(strategy="scaffold")) != model_bytes(train())
    assert "not in this client's allow-imports" in metrics(wary)[0]["absent"]["client-3"]


def test_only_its_registry_line_names_scaffold():
    folders = [each for each in ROOT.iterdir() if re.fullmatch(PACKAGES, each.name)]
    files = [file for folder in folders for file in folder.rglob("*.py") if file != SCAFFOLD]
    lines = [line for file in files for line in file.read_text().splitlines()]

    (line,) = (line for line in lines if "scaffold" in line.lower())
    assert list(ast.literal_eval(f"{{{line}}}")) == ["scaffold"]


@pytest.mark.parametrize(
    ("refused", "strategy", "reason"),
    [
        ("gradient", "chunked", "refuses the operation gradient"),
        ("train", "scaffold", "refuses the operation corrected-train"),
        ("trian", "fedavg", "an operation that does not exist"),
        ("gradient", "fedavg", ""),
    ],
)
def test_a_client_refuses_operations_by_name(refused, strategy, reason, site):
    site.nodes["client-2"]["refuse-operations"] = refused

    absent = metrics(site.run(strategy=strategy, rounds=1, grid="flower"))[0]["absent"]

    assert list(absent) == ["client-2"] * bool(reason)
    assert reason in absent.get("client-2", "")


class Unheeding(fedsift.RoundStrategy):
    operations = ()

    def traffic(self, coming, weights):
        return 1, 1, 0

    def train_round(self, weights):
        return self.round.mean(fedsift.Train(), fedsift.Train.Request(weights)).arrays


def test_the_client_itself_enforces_its_refusal(site):
    site.nodes["client-2"]["refuse-operations"] = "train"

    run = site.run(strategy=f"{__name__}:Unheeding", rounds=1, grid="flower")

    assert "does not answer train requests" in metrics(run)[0]["absent"]["client-2"]


class Peeking(fedsift.RoundStrategy):
    def train_round(self, weights):
        self.round.ask(fedsift.Train(summed=True), fedsift.Train.Request(weights))


def test_single_replies_to_a_summed_operation_are_out_of_reach(train):
    with pytest.raises(TypeError, match="only summed"):
        train(strategy=f"{__name__}:Peeking")


class Halving(Transform):
    def applies(self):
        return self.exchange.operation.name == "train"

    def at_client(self, payload, sender):
        return each_array(payload, lambda array: array.astype(np.float16))

    def at_server(self, payload, expected):
        return each_array(payload, lambda array: array.astype(np.float32))


class Pairing(Halving):
    """It works only inside `Halving`, so the order of the halves shows."""

    def at_client(self, payload, sender):
        return each_array(payload, lambda array: array.view(np.uint8))

    def at_server(self, payload, expected):
        return each_array(payload, lambda array: array.view(np.float16))


def each_array(payload, change):
    changed = {key: {n: change(a) for n, a in own.items()} for key, own in payload.arrays.items()}
    return replace(payload, arrays=changed)


def test_a_chain_of_transforms_stands_between_a_reply_and_the_wire(train, monkeypatch):
    plain = metrics(train())[-1]
    for link in ("Halving", "Pairing"):
        monkeypatch.setitem(transforms.TRANSFORMS, link, f"{__name__}:{link}")

    halved = metrics(train())[-1]

    assert halved["bytes"] == pytest.approx(0.75 * plain["bytes"], rel=0.001)
    assert halved["loss"] == pytest.approx(plain["loss"], rel=0.001)
