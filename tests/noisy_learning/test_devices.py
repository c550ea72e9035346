import json
import math
import os
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import MagicMock, Mock

import pytest
import ray
import torch
from flwr.proto.federation_config_pb2 import SimulationConfig
from flwr.simulation.ray_transport.ray_actor import pool_size_from_resources
from ray._private.accelerators import NvidiaGPUAcceleratorManager

import fedsift
from fed_protocol.run_format import RunConfig
from fed_protocol.settings import Settings
from fedsift.simulation import launcher
from fedsift_base.errors import InputError
from noisy_learning.training import devices, gpu_check
from noisy_learning.training.devices import (
    resolve_device,
    strict_float32,
    torch_threads,
    uses_bfloat16,
)
from server_app.runner import local_grid
from server_app.runner.preflight import make_plan
from tests.noisy_learning.models.tiny import CPU, make_scene, saved_model
from tests.reports.writers import made_run, section_of


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(gpu_check, "_run_kernels", lambda device: None)

    yield pretend
    gpu_check.gpu_problem.cache_clear()
    devices._warn_of_idle_gpu.cache_clear()


@pytest.fixture
def failing_gpu(gpus, monkeypatch):
    def pretend(capability=(8, 6), cuda="13.0", starts=True):
        gpus(1)
        answers = {
            "is_available": starts,
            "get_device_capability": capability,
            "get_device_name": "Some GPU",
            "get_arch_list": ["sm_75", "sm_80", "sm_90a", "compute_90"],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
        monkeypatch.setattr(torch.version, "cuda", cuda)
        error = RuntimeError("CUDA error: it failed\nFor debugging consider")
        monkeypatch.setattr(gpu_check, "_run_kernels", Mock(side_effect=error))

    return pretend


def on_gpu(plan, device):
    plan.network.device = resolve_device(device)
    settings = plan.job.settings.model_copy(update={"device": device})
    return replace(plan, job=plan.job.model_copy(update={"settings": settings}))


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


@pytest.mark.parametrize(
    ("gpu", "name", "fix"),
    [
        ({"capability": (7, 0)}, "auto", "no code for a Some GPU. Install torch's cu126 build"),
        ({"capability": (12, 0)}, "cuda", "no code for a Some GPU. Install torch's cu130 build"),
        ({"starts": False}, "cuda", "Update NVIDIA's driver, or install torch's cu126 build"),
        ({"starts": False, "cuda": "12.6"}, "cuda:0", r"Update NVIDIA's driver\. Or"),
        ({}, "auto", "See with nvidia-smi"),
    ],
)
def test_a_gpu_that_cannot_compute_is_refused_before_a_run(
    gpu, name, fix, failing_gpu, train, tmp_path
):
    failing_gpu(**gpu)
    with pytest.raises(InputError, match=f"CUDA error: it failed. .*{fix}.*--device cpu"):
        train(device=name)
    assert not any(tmp_path.iterdir())


def test_auto_says_why_it_passes_over_a_gpu_with_an_old_driver(failing_gpu, caplog):
    failing_gpu(starts=False)
    assert resolve_device("auto") == resolve_device("auto") == CPU
    (warning,) = caplog.messages
    assert "cu126" in warning


def test_a_build_without_cuda_is_named(gpus, monkeypatch):
    gpus(0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(InputError, match="Install torch's cu130 build"):
        resolve_device("cuda")


def test_the_check_computes_and_reads_the_result():
    assert gpu_check.gpu_problem(CPU) is None
    assert "cannot run" in gpu_check.gpu_problem(torch.device("meta"))


def test_fp32_on_a_gpu_is_strict_and_leaves_the_callers_choices(monkeypatch, request):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    monkeypatch.setattr(cudnn, "benchmark", True)

    def loose():
        return [matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark, not cudnn.deterministic]

    with strict_float32("fp32", torch.device("cuda:0")):
        assert cudnn.enabled
        assert not any(loose())
    with strict_float32("bf16", torch.device("cuda:0")):
        assert all(loose())


def stored(run):
    config = json.loads((run / "config.json").read_text())
    return config["settings"]["device"], config["settings"]["precision"]


def test_auto_is_stored_as_it_was_resolved(train, gpus):
    gpus(0)
    assert stored(train(rounds=1)) == ("cpu", "fp32")
    assert stored(train(rounds=1, precision="bf16")) == ("cpu", "bf16")


def test_a_run_from_a_gpu_goes_on_without_one(train, gpus):
    gpus(0)
    run, unbroken = train(rounds=1), train(rounds=2)
    resolved = {"device": ["cuda"], "precision": ["bf16"]}
    RunConfig.read(run).model_copy(update={"resolved": resolved}).write(run)
    assert stored(run) == ("cuda", "bf16")
    fedsift.resume(run, rounds=2)
    torch.testing.assert_close(saved_model(run), saved_model(unbroken), rtol=0, atol=0)


def test_reports_keep_precisions_apart():
    def run(seed, *used):
        made = made_run(seed=seed)
        resolved = {"precision": list(used)} if used else {}
        return replace(made, config=made.config.model_copy(update={"resolved": resolved}))

    pools = section_of(run(1), run(2, "fp32"), run(3, "bf16"), run(4, "fp32", "bf16")).pools
    seeds = {pool.factors["precision"]: [each.seed for each in pool.runs] for pool in pools}
    assert seeds == {"fp32": [1, 2], "bf16": [3], "bf16 and fp32": [4]}


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    scene = make_scene(tmp_path_factory.mktemp("devices") / "scene", clients=14)
    return make_plan(Settings(scene=str(scene.folder), device="cpu", grid="flower"))


def simulated(plan, device, workers, monkeypatch):
    """The options as Flower's SuperLink gets them, and the variables that it starts with."""
    job = plan.job.model_copy(update={"settings": plan.job.settings.changed({"workers": workers})})
    superlink, flwr_run = MagicMock(), Mock()
    monkeypatch.setattr(launcher, "write_app", Mock())
    monkeypatch.setattr(launcher, "simulation_superlink", superlink)
    monkeypatch.setattr(launcher, "flwr_run", flwr_run)
    launcher.run_in_simulation(on_gpu(replace(plan, job=job), device), {})
    pairs = (pair.split("=") for pair in flwr_run.call_args.args[3].split())
    options = SimulationConfig(**{key.replace("-", "_"): json.loads(text) for key, text in pairs})
    return options, superlink.call_args.kwargs["variables"]


@pytest.mark.parametrize("count", [1, 2])
def test_every_worker_of_a_simulation_fits_on_the_gpus(count, plan, gpus, monkeypatch):
    gpus(count)
    for workers in range(1, 15):
        options, variables = simulated(plan, "cuda", workers, monkeypatch)
        node = {"Resources": {"CPU": options.init_args_num_cpus, "GPU": count}}
        monkeypatch.setattr(ray, "nodes", Mock(return_value=[node]))
        share = options.client_resources_num_gpus
        assert pool_size_from_resources({"num_cpus": 1, "num_gpus": share}) == workers
        assert int(1 / share) == math.ceil(workers / count)  # so no GPU is left idle
        assert not variables


def test_a_simulation_on_a_numbered_gpu_keeps_its_number(plan, gpus, monkeypatch):
    gpus(2)
    options, variables = simulated(plan, "cuda:1", 0, monkeypatch)
    assert not options.client_resources_num_gpus
    assert options.init_args_num_cpus <= local_grid.WORKERS_A_GPU
    for name, value in (variables | {"CUDA_VISIBLE_DEVICES": "4,5"}).items():
        monkeypatch.setenv(name, value)
    NvidiaGPUAcceleratorManager.set_current_process_visible_accelerator_ids([])
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,5"


def test_bfloat16_is_automatic_only_on_a_gpu_that_has_it(monkeypatch):
    current = [0]

    @contextmanager
    def switch_to(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", switch_to)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[-1] == 1)
    every = [CPU, torch.device("cuda:0"), torch.device("cuda:1")]
    assert [uses_bfloat16("auto", device) for device in every] == [False, False, True]
    assert all(uses_bfloat16("bf16", device) for device in every)
    assert not any(uses_bfloat16("fp32", device) for device in every)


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
    plan = on_gpu(plan, device)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    pool = Mock()
    monkeypatch.setattr(local_grid, "cores", lambda: 16)
    monkeypatch.setattr(local_grid, "WorkerPool", pool)
    local_grid.open_local_grid(plan)
    environments = pool.call_args.args[1]
    assert [environment.get("CUDA_VISIBLE_DEVICES") for environment in environments] == expected
