import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from fed_protocol.run_format import RunConfig
from noisy_learning.models.norm import has_batch_norm, replace_batch_norm
from tests.noisy_learning.models.tiny import assert_same, make_scene, normed, saved_model, train

INPUTS = torch.linspace(-3, 5, 6 * 8 * 4).view(6, 8, 2, 2).sin() * 3 + 1


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return make_scene(tmp_path_factory.mktemp("norm") / "scene", size=27)


def used_layer():
    layer = nn.BatchNorm2d(8)
    nn.init.constant_(layer.weight, 2)
    layer(INPUTS)
    return nn.Sequential(layer)


def replaced(norm):
    model = used_layer()
    replace_batch_norm(model, norm)
    return model


def test_batch_is_torchs_batch_norm():
    ours, theirs = replaced("batch"), used_layer()
    assert_same(ours(INPUTS), theirs(INPUTS))
    assert_same(ours.state_dict(), theirs.state_dict())


def test_frozen_keeps_its_statistics_and_trains_its_scale():
    model = replaced("frozen").train()
    outputs = model(INPUTS)
    outputs.sum().backward()
    assert_same(outputs, used_layer().eval()(INPUTS))
    assert_same(model.state_dict(), used_layer().state_dict())
    assert model[0].weight.grad.all()


def test_group_keeps_the_scale_and_treats_each_sample_alone():
    model = replaced("group")
    assert not has_batch_norm(model)
    torch.testing.assert_close(model(INPUTS)[:1], 2 * nn.functional.group_norm(INPUTS[:1], 2))


@pytest.mark.parametrize(("channels", "groups"), [(512, 32), (64, 16), (24, 4), (6, 1), (7, 1)])
def test_a_group_has_at_least_four_channels(channels, groups):
    model = nn.Sequential(nn.BatchNorm1d(channels))
    replace_batch_norm(model, "group")
    assert model[0].num_groups == groups


@pytest.mark.parametrize("norm", ["batch", "group", "frozen"])
@pytest.mark.parametrize("strategy", ["weighted-fedavg", "chunked"])
def test_batches_of_one_sample_train(norm, strategy, scene, tmp_path):
    settings = {"norm": norm, "strategy": strategy, "batch_size": 1, "window": 1, "momentum": 0}
    train(scene, tmp_path / "run", **settings, weight_decay=0)
    assert (saved_model(tmp_path / "run")["5.weight"] != 1).any()


@pytest.mark.parametrize(
    ("strategy", "pretrained", "expected"),
    [
        ("weighted-fedavg", False, "batch"),
        ("cycle", True, "batch"),
        ("chunked", False, "group"),
        ("semi-centralized", False, "group"),
        ("chunked", True, "frozen"),
    ],
)
def test_what_auto_chooses(strategy, pretrained, expected, scene, tmp_path, caplog):
    save_file(normed((3, 8, 8), 3).state_dict(), tmp_path / "start")
    start = str(tmp_path / "start") if pretrained else "auto"
    train(scene, tmp_path / "run", strategy=strategy, init_weights=start)
    assert RunConfig.read(tmp_path / "run").settings["norm"] == expected
    means = saved_model(tmp_path / "run").get("1.running_mean")
    assert expected == ("group" if means is None else "batch" if means.any() else "frozen")
    assert "collapse" not in caplog.text


def test_batch_under_a_step_strategy_warns_and_carries_the_statistics(scene, tmp_path, caplog):
    train(scene, tmp_path / "plain", strategy="chunked", norm="batch", model="mlp")
    assert "collapse" not in caplog.text
    train(scene, tmp_path / "run", strategy="chunked", norm="batch")
    assert "collapse" in caplog.text
    assert saved_model(tmp_path / "run")["1.running_mean"].all()
