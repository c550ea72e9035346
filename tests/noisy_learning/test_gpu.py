"""The GPU path. Torch's meta device, which holds no values, stands in for a GPU where it can."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fedsift_base.registry import look_up
from noisy_learning.data import samples as samples_module
from noisy_learning.data.augment import AUGMENTATIONS
from noisy_learning.data.samples import Samples
from noisy_learning.methods import METHODS
from noisy_learning.methods.base import Progress
from noisy_learning.models.blueprint import Blueprint
from noisy_learning.training.learner import Learner, Visit
from noisy_learning.training.optimizer import Optimizer
from tests.noisy_learning.models.tiny import (
    CPU,
    NORMED,
    Plain,
    make_scene,
    needs_gpu,
    saved_model,
    train,
)

META, GPU = torch.device("meta"), torch.device("cuda", 0)
DEVICES = pytest.mark.parametrize("device", [META, pytest.param(GPU, marks=needs_gpu)], ids=str)
BLUEPRINT = Blueprint(NORMED, (3, 8, 8), 3)
ROUNDS = 5


class NoUploads(TorchDispatchMode):
    """A copy from the host's ordinary memory makes the host wait too. Single numbers do not."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        given = [t for t in tree_leaves(args) if isinstance(t, torch.Tensor)]
        if any(getattr(t, "is_meta", False) for t in tree_leaves(result)):
            copies = operation is torch.ops.aten._to_copy.default
            if any(t.is_cpu and (t.ndim or copies) for t in given):
                raise RuntimeError(f"{operation} uploads a tensor")
        return result


class NoLiterals(TorchFunctionMode):
    """`torch.tensor([1, 2], device=...)` is an upload that the dispatcher does not see."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            values = args[-1]
            if result.is_meta and not getattr(values, "is_meta", False):
                raise RuntimeError(f"{function.__name__} uploads values")
        return result


class CountedReads(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += torch.Tag.data_dependent_output in operation.tags
        return operation(*args, **(kwargs or {}))


@contextmanager
def no_waiting_for(device):
    if device == META:
        with NoUploads(), NoLiterals():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    out = tmp_path_factory.mktemp("gpu") / "scene"
    return make_scene(out, size=96, noise="local-sym=0.1,0.5")


def samples_on(device, scene, augment="none"):
    shard = scene.clients[0]
    return Samples(shard, shard.manifest.task, AUGMENTATIONS[augment], device)


@DEVICES
@pytest.mark.parametrize(
    "wait",
    [
        lambda t: t.sum().item(),
        lambda t: t[t > 0],
        lambda t: torch.ones(3).to(t.device),
        lambda t: torch.tensor([1], device=t.device),
    ],
)
def test_the_guard_notices_waiting(wait, device):
    values = torch.ones(3, device=device)
    with pytest.raises(RuntimeError), no_waiting_for(device):
        wait(values)


@DEVICES
@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmenting_never_waits(name, device):
    pixels = torch.zeros(2, 320, 320, 3, dtype=torch.uint8, device=device)
    with no_waiting_for(device):
        outputs = AUGMENTATIONS[name].for_training(pixels)
    assert (outputs.device, outputs.dtype) == (device, torch.uint8)


@DEVICES
@pytest.mark.parametrize("name", METHODS)
def test_no_methods_step_waits(name, device, scene, tmp_path, monkeypatch):
    """A run on the CPU supplies each round's state and advice, so that every phase is seen."""
    kind, calls = look_up("method", name, METHODS), {}
    loss = kind.loss

    def recorded(method, model, batch, state, moment):
        calls[moment.round] = method, state, moment
        return loss(method, model, batch, state, moment)

    with monkeypatch.context() as patch:
        patch.setattr(kind, "loss", recorded)
        train(scene, tmp_path / "run", method=name, rounds=ROUNDS, batch_size=32)
    assert len(calls) == ROUNDS

    network, samples = BLUEPRINT.network(calls[1][0], 1, device), samples_on(device, scene)
    indices = torch.arange(8, device=device)
    # One unguarded step lets a method upload the constants that it keeps.
    steps = [(nullcontext, calls[1]), *((no_waiting_for, call) for call in calls.values())]
    for guard, (method, state, moment) in steps:
        state = {key: tensor.to(device) for key, tensor in state.items()}
        moment = replace(moment, global_model=lambda: network.module)
        with guard(device):
            method.loss(network.module, samples.batch(indices), state, moment).backward()


@DEVICES
@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_no_optimisers_step_waits(name, device):
    optimizer, parameters = Optimizer(name), torch.ones(4, device=device)
    state = optimizer.fresh_state(parameters)
    with no_waiting_for(device):
        optimizer.step(parameters, torch.ones_like(parameters), state, 0.5)
    assert parameters._version > 0


def test_an_epoch_reads_no_more_values_for_having_more_steps(scene):
    learner = Learner(Plain(), lambda: BLUEPRINT.network(Plain(), 1, CPU), Optimizer(), 1)
    samples = samples_on(CPU, scene, "crop-flip-rotate")
    visit = Visit("client", samples, learner.network.weights(), {}, {}, Progress(1, 1))

    def reads(batch_size):
        with CountedReads() as counted:
            learner.train(visit, 1, batch_size, lambda weights, gradient: gradient.add_(weights))
        return counted.count

    assert 0 < reads(32) == reads(8)


@needs_gpu
@pytest.mark.parametrize("resident", [True, False])
def test_a_gpu_gives_the_cpus_batches(resident, scene, monkeypatch):
    monkeypatch.setattr(samples_module, "RESIDENT_SHARE", 0.25 if resident else 0)
    on_gpu, indices = samples_on(GPU, scene), torch.tensor([5, 0, 9])
    assert (on_gpu._resident is not None) == resident
    inputs = on_gpu.batch(indices.to(GPU)).inputs
    assert inputs.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(inputs.cpu(), samples_on(CPU, scene).batch(indices).inputs)


@needs_gpu
@pytest.mark.parametrize("name", ["vgg16", "resnet18", "resnet50"])
def test_a_deep_models_pass_never_waits(name):
    network = Blueprint(name, (3, 32, 32), 10).network(Plain(), 1, GPU)
    inputs = torch.randn(8, 32, 32, 3, device=GPU).permute(0, 3, 1, 2)
    with no_waiting_for(GPU):
        network.module(inputs).square().mean().backward()
    assert 0 < network.gradient.norm() < torch.inf


@needs_gpu
@pytest.mark.parametrize("strategy", ["weighted-fedavg", "chunked", "semi-centralized"])
def test_a_gpu_run_is_close_to_the_cpus(strategy, scene, tmp_path):
    for device in ("cpu", "cuda"):
        train(scene, tmp_path / device, strategy=strategy, device=device, precision="fp32")
    models = saved_model(tmp_path / "cuda"), saved_model(tmp_path / "cpu")
    torch.testing.assert_close(*models, rtol=1e-2, atol=1e-2)


@needs_gpu
def test_workers_on_gpus_learn_with_the_default_precision(tmp_path):
    settings = {"device": "cuda", "workers": 3, "rounds": 4, "lr": 0.03}
    assert train(make_scene(tmp_path / "scene"), tmp_path / "run", **settings).accuracy == 1
