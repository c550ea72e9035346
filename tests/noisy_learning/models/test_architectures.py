import math
import subprocess
import sys

import pytest
import torch
from torch import nn

from fedsift_base.errors import InputError
from noisy_data.datasets import SOURCES
from noisy_data.schema.task import Task
from noisy_learning.models import MODELS, default_model, preactivation
from noisy_learning.models.blueprint import Blueprint
from noisy_learning.models.norm import has_batch_norm
from noisy_learning.models.resnet import Block


def outline(name, shape, classes):
    """The model with shapes but no values, which takes no time to make."""
    with torch.device("meta"):
        return Blueprint(name, shape, classes).architecture()


@pytest.mark.parametrize(
    ("name", "shape", "classes", "parameters"),
    [
        ("cnn", (1, 28, 28), 10, 44_426),
        ("cnn", (3, 32, 32), 10, 62_006),
        ("vgg16", (3, 32, 32), 10, 15_245_130),
        ("vgg11", (3, 32, 32), 10, 9_750_922),
        ("vgg13", (3, 32, 32), 10, 9_935_434),
        ("vgg19", (3, 32, 32), 10, 20_554_826),
        ("resnet20", (3, 32, 32), 10, 269_722),
        ("resnet32", (3, 32, 32), 10, 464_154),
        ("preresnet18", (3, 32, 32), 10, 11_171_274),
        ("wrn28-10", (3, 32, 32), 10, 36_489_290),
        ("wrn40-2", (3, 32, 32), 10, 2_246_474),
        ("resnet18", (3, 32, 32), 10, 11_173_962),
        ("resnet34", (3, 32, 32), 100, 21_328_292),
        ("resnet50", (3, 224, 224), 14, 23_536_718),
    ],
)
def test_parameter_counts_are_fednoisys(name, shape, classes, parameters):
    assert sum(p.numel() for p in outline(name, shape, classes).parameters()) == parameters


def test_resnet34_has_fednoisys_buffers():
    state = outline("resnet34", (3, 32, 32), 100).state_dict()
    assert sum(tensor.numel() for tensor in state.values()) == 21_345_352


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("shape", "classes"), [((1, 32, 32), 2), ((4, 70, 45), 37)])
def test_any_channel_and_class_count(name, shape, classes):
    model = outline(name, shape, classes).eval()
    assert model(torch.empty(2, *shape, device="meta")).shape == (2, classes)


def test_small_image_resnets_halve_the_image_three_times():
    model = outline("resnet18", (3, 32, 32), 10).eval()
    assert model.blocks(model.stem(torch.empty(1, 3, 32, 32, device="meta"))).shape[2:] == (4, 4)


def test_a_block_adds_its_input_before_the_last_relu():
    block, inputs = Block(4, 4).eval(), torch.linspace(-2, 2, 36).view(1, 4, 3, 3)
    nn.init.zeros_(block.second.norm.weight)
    nn.init.constant_(block.second.norm.bias, -1)
    assert torch.equal(block(inputs), (inputs - 1).relu())


def test_a_shortcut_without_parameters_pads_every_other_pixel():
    inputs = torch.arange(18.0).view(1, 2, 3, 3)
    found = Block(2, 4, projects=False).shortcut(inputs).flatten(2)[0].tolist()
    assert found == [[0] * 4, [0, 2, 6, 8], [9, 11, 15, 17], [0] * 4]


def test_a_preactivation_block_hands_on_its_input_untouched():
    block, inputs = preactivation.Block(4, 4, 1, True), torch.linspace(-2, 2, 36).view(1, 4, 3, 3)
    nn.init.zeros_(block.second.weight)
    nn.init.constant_(block.second.bias, -1)
    assert torch.equal(block(inputs), inputs - 1)


@pytest.mark.parametrize(("name", "side"), [("preresnet18", 4), ("wrn40-2", 8)])
def test_preactivation_resnets_halve_the_image_between_stages(name, side):
    features = torch.empty(1, 3, 32, 32, device="meta")
    for layer in list(outline(name, (3, 32, 32), 10).eval())[:-1]:
        features = layer(features)
    assert features.shape[2:] == (side, side)


def test_vgg16_starts_as_fednoisys_does():
    model = Blueprint("vgg16", (3, 32, 32), 10).architecture().requires_grad_(False)
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    expected = [math.sqrt(2 / (9 * layer.out_channels)) for layer in layers]
    assert [float(layer.weight.std()) for layer in layers] == pytest.approx(expected, rel=0.1)
    assert not any(layer.bias.any() for layer in layers)
    assert [layer.p for layer in model.modules() if isinstance(layer, nn.Dropout)] == [0.5, 0.5]
    assert not has_batch_norm(model)


def test_vgg16_refuses_too_small_an_image():
    with pytest.raises(InputError, match=r"at least 32 x 32, and these are 28 x 40.*--model"):
        outline("vgg16", (1, 28, 40), 10)


def test_each_data_set_gets_the_papers_model():
    def model_for(dataset, side):
        shape = (side, side, 1)
        return default_model(Task(dataset=dataset, classes=(), shape=shape, mean=(0,), std=(1,)))

    assert {name: model_for(name, 8 if name == "digits" else 32) for name in SOURCES} == {
        "digits": "mlp",
        "mnist": "cnn",
        "fashion-mnist": "cnn",
        "svhn": "vgg16",
        "cifar10": "vgg16",
        "cifar10n": "vgg16",
        "cifar100": "resnet34",
        "cifar100n": "resnet34",
        "clothing1m": "resnet50",
        "webvision": "resnet50",
    }
    assert (model_for("my-own", 15), model_for("my-own", 16)) == ("mlp", "cnn")


def test_the_registries_load_without_torch():
    code = "import sys, noisy_learning.models, strategies; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
