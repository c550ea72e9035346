from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from fed_protocol.settings import Settings
from fedsift_base.errors import InputError
from noisy_learning.training.devices import resolve_device, torch_threads, uses_bfloat16
from server_app.runner import local_grid
from server_app.runner.preflight import make_plan
from tests.noisy_learning.models.tiny import CPU, make_scene


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)

    return pretend


@pytest.mark.parametrize(
    ("count", "name", "expected"),
    [(0, "auto", "cpu"), (2, "auto", "cuda:0"), (2, "cpu", "cpu"), (2, "cuda:1", "cuda:1")],
)
def test_names_resolve(count, name, expected, gpus):
    gpus(count)
    assert resolve_device(name) == torch.device(expected)


@pytest.mark.parametrize(("count", "name"), [(0, "cuda"), (2, "cuda:2")])
def test_a_missing_gpu_is_an_error(count, name, gpus):
    gpus(count)
    with pytest.raises(InputError, match=f"{name} is not there: torch sees {count}.*--device cpu"):
        resolve_device(name)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", ""])
def test_an_unknown_device_lists_the_known(name):
    with pytest.raises(InputError, match="auto, cpu, cuda, cuda:N"):
        resolve_device(name)


def test_bfloat16_is_automatic_only_on_a_gpu_that_has_it(monkeypatch):
    current = [0]

    @contextmanager
    def switch_to(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", switch_to)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[-1] == 1)
    devices = [CPU, torch.device("cuda:0"), torch.device("cuda:1")]
    assert [uses_bfloat16("auto", device) for device in devices] == [False, False, True]
    assert all(uses_bfloat16("bf16", device) for device in devices)
    assert not any(uses_bfloat16("fp32", device) for device in devices)


def test_the_thread_count_is_restored():
    before = torch.get_num_threads()
    with torch_threads(before + 1):
        assert torch.get_num_threads() == before + 1
    assert torch.get_num_threads() == before


@pytest.mark.parametrize(
    ("count", "visible", "device", "workers", "expected"),
    [
        (1, None, "cuda", 0, ["0", "0"]),
        (2, None, "auto", 0, ["0", "1", "0", "1"]),
        (2, "5,3", "cuda", 3, ["5", "3", "5"]),
        (2, None, "cuda:1", 0, [None, None]),
    ],
)
def test_workers_share_and_spread_over_gpus(
    count, visible, device, workers, expected, gpus, monkeypatch, tmp_path
):
    scene = make_scene(tmp_path / "scene", clients=6)
    settings = Settings(scene=str(scene.folder), device="cpu", workers=workers, rounds=10**6)
    plan = make_plan(settings)
    gpus(count)
    plan.network.device = resolve_device(device)
    settings = plan.job.settings.model_copy(update={"device": device})
    plan = replace(plan, job=plan.job.model_copy(update={"settings": settings}))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    pool = Mock()
    monkeypatch.setattr(local_grid, "cores", lambda: 16)
    monkeypatch.setattr(local_grid, "WorkerPool", pool)
    local_grid.open_local_grid(plan)
    environments = pool.call_args.args[1]
    assert [environment.get("CUDA_VISIBLE_DEVICES") for environment in environments] == expected
