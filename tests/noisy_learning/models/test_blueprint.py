import copy

import pytest
import torch
from torch import nn

from fedsift_base.errors import InputError
from noisy_learning.models.blueprint import Blueprint
from tests.noisy_learning.models.tiny import CPU, NORMED, Plain, assert_same, make_scene, train


def three_arguments(shape, classes, depth):
    return nn.Identity()


def no_module(shape, classes):
    return classes


def one_class_too_many(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, classes + 1))


def for_other_images(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, classes))


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return make_scene(tmp_path_factory.mktemp("blueprint") / "scene")


def network(seed=1, **fields):
    return Blueprint(NORMED, (3, 8, 8), 3, **fields).network(Plain(), seed, CPU)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("strategy", ["weighted-fedavg", "chunked"])
def test_a_users_model_learns(precision, strategy, scene, tmp_path):
    settings = {"precision": precision, "strategy": strategy, "rounds": 4, "lr": 0.03}
    assert train(scene, tmp_path / "run", model=NORMED, **settings).accuracy == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet-18"}, "Did you mean 'resnet18'"),
        ({"model": "no_such_module:Net"}, "Cannot import the model"),
        ({"model": f"{__name__}:three_arguments"}, "Cannot build.*depth"),
        ({"model": f"{__name__}:no_module"}, "must be a torch.nn.Module"),
        ({"model": f"{__name__}:one_class_too_many"}, r"\(2, 4\), not \(2, 3\)"),
        ({"model": f"{__name__}:for_other_images"}, r"fails on inputs of shape \(3, 8, 8\)"),
        ({"model": "vgg16"}, "at least 32 x 32"),
        ({"augment": "crop224-flip"}, "at least 224 x 224"),
        ({"augment": "flip-crop"}, "Unknown augmentation"),
        ({"init_weights": "randon"}, "takes auto, random or a file"),
        ({"device": "cuda:99"}, "is not there"),
    ],
)
def test_bad_choices_are_refused_before_training(settings, message, scene, tmp_path):
    with pytest.raises(InputError, match=message):
        train(scene, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_the_seed_alone_decides_the_first_weights():
    state = torch.get_rng_state()
    assert_same(network(1).parameters, network(1).parameters)
    assert not torch.equal(network(1).parameters, network(2).parameters)
    assert_same(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("precision", "inner"), [("bf16", torch.bfloat16), ("auto", torch.float32)]
)
def test_only_the_layers_run_in_bfloat16(precision, inner):
    built, seen = network(precision=precision), []
    built.module[0].register_forward_hook(lambda layer, inputs, output: seen.append(output.dtype))
    logits = built.module(torch.randn(4, 3, 8, 8))
    logits.square().sum().backward()
    assert seen == [inner]
    assert logits.dtype == built.parameters.dtype == built.gradient.dtype == torch.float32
    assert built.gradient.any()


def test_a_copy_of_a_bfloat16_model_uses_its_own_weights():
    built, inputs = network(precision="bf16"), torch.randn(4, 3, 8, 8)
    expected, twin = built.module(inputs), copy.deepcopy(built.module)
    built.parameters.zero_()
    assert_same(twin(inputs), expected)


@pytest.mark.parametrize(
    ("name", "norm", "side"),
    [("vgg16", "batch", 32), ("resnet18", "batch", 8), ("resnet18", "group", 8)],
)
def test_one_sample_gives_every_layer_of_a_deep_model_a_gradient(name, norm, side):
    built = Blueprint(name, (3, side, side), 10, norm).network(Plain(), 1, CPU)
    inputs = torch.randn(1, side, side, 3).permute(0, 3, 1, 2)
    nn.functional.cross_entropy(built.module(inputs), torch.tensor([3])).backward()
    assert all(0 < piece.norm() < torch.inf for piece in built.gradient.split(built.sizes))


def test_clothing1m_trains_on_crops_of_its_stored_images(tmp_path):
    shape = (256, 256, 3)
    scene = make_scene(tmp_path / "scene", size=3, clients=1, shape=shape, dataset="clothing1m")
    assert train(scene, tmp_path / "run", model=f"{__name__}:for_224").samples == 3


def for_224(shape, classes):
    assert shape == (3, 224, 224)
    return nn.Sequential(nn.AvgPool2d(32), nn.Flatten(), nn.Linear(3 * 7 * 7, classes))
