import copy

import numpy as np
import pytest
import torch
from torch import nn

from fedsift_base.errors import InputError
from noisy_learning.arrays import BUFFERS, COUNTERS, PARAMETERS
from noisy_learning.training.network import Network
from tests.noisy_learning.models.tiny import CPU, assert_same, normed


def used_network():
    network = Network(normed((3, 4, 4), 2), CPU)
    network.module(torch.randn(5, 3, 4, 4))
    return network


def test_flattening_changes_neither_the_weights_nor_the_gradient():
    plain, inputs = normed((3, 4, 4), 2).eval(), torch.randn(5, 3, 4, 4)
    network = Network(copy.deepcopy(plain), CPU)
    assert_same(network.named_weights(), dict(plain.state_dict()))
    for module in (plain, network.module):
        module(inputs).square().sum().backward()
    slopes = [p.grad.permute(0, 2, 3, 1) if p.ndim == 4 else p.grad for p in plain.parameters()]
    expected = torch.cat([slope.flatten() for slope in slopes])
    torch.testing.assert_close(torch.tensor(network.gradient_and_buffers()[PARAMETERS]), expected)


def test_the_stored_layout_has_channels_last():
    layer = nn.Conv2d(2, 1, (1, 2))
    Network(layer, CPU).load({PARAMETERS: np.arange(5, dtype=np.float32)})
    assert layer.weight.tolist() == [[[[0, 2]], [[1, 3]]]]
    assert layer.bias.tolist() == [4]
    assert layer.weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.filterwarnings("error")
def test_read_only_weights_carry_the_whole_state_to_another_network():
    source, target = used_network(), Network(normed((3, 4, 4), 2), CPU)
    weights = source.weights()
    for array in weights.values():
        array.flags.writeable = False
    target.load(weights)
    assert_same(target.named_weights(), source.named_weights())
    types = {name: array.dtype.name for name, array in weights.items()}
    assert types == {PARAMETERS: "float32", BUFFERS: "float32", COUNTERS: "int64"}


def test_exported_weights_do_not_follow_later_training():
    network = used_network()
    weights, named = network.weights(), network.named_weights()
    network.parameters.zero_()
    network.module(torch.randn(5, 3, 4, 4))
    assert weights[PARAMETERS].any()
    assert named["0.weight"].any()
    assert weights[COUNTERS].tolist() == [1, 1]


def test_tied_weights_count_once_and_frozen_ones_are_buffers():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    weights = Network(model, CPU).weights()
    assert {name: len(array) for name, array in weights.items()} == {PARAMETERS: 6, BUFFERS: 2}


def test_a_model_with_nothing_to_train_is_refused():
    with pytest.raises(InputError, match="no parameter to train"):
        Network(nn.Linear(2, 2).requires_grad_(False), CPU)
