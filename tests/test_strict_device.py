"""The test device refuses what CUDA refuses. A real GPU is asked too, if there is one."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import numpy as np
import pytest
import torch
from torch import nn

from tests.strict_device import DEVICE, DeviceError, strict_device

DEVICES = pytest.mark.parametrize("device", [DEVICE, *["cuda:0"] * torch.cuda.is_available()])
INDICES = torch.tensor([2, 0, 1])

# Each takes a tensor on the device and one on the host.
REFUSED = {
    "sum": lambda d, h: d + h,
    "host first": lambda d, h: h * d,
    "a view": lambda d, h: d[1:].detach() - h[1:],
    "a result": lambda d, h: d.sort().values @ h,
    "a keyword": lambda d, h: torch.add(d, other=h),
    "a list": lambda d, h: torch.cat([d, h]),
    "stacked scalars": lambda d, h: torch.stack([d.sum(), h.sum()]),
    "a device scalar": lambda d, h: h * d.sum(),
    "into a host scalar": lambda d, h: h.sum().add_(d.sum()),
    "a fresh tensor": lambda d, h: d + torch.zeros(len(d)),
    "device indices": lambda d, h: h[d.long()],
    "host indices to gather": lambda d, h: d.gather(0, INDICES),
    "indexed assignment": lambda d, h: d.__setitem__(INDICES, h),
    "numpy": lambda d, h: d.numpy(),
    "asarray": lambda d, h: np.asarray(d),
    "a host layer": lambda d, h: nn.Linear(3, 1)(d),
    "a device layer": lambda d, h: nn.Linear(3, 1).to(d.device)(h),
    "host labels": lambda d, h: nn.functional.cross_entropy(d[None], INDICES[:1]),
    "a gradient": lambda d, h: torch.autograd.grad(d.requires_grad_().sum(), d)[0] + h,
    "under vmap": lambda d, h: torch.vmap(torch.func.grad(lambda x: (x * h).sum()))(d[None]),
    "a host generator": lambda d, h: torch.rand(1, device=d.device, generator=torch.Generator()),
    "integer products": lambda d, h: d.long()[None] @ d.long()[:, None],
}
ON_DEVICE = {
    "a host scalar": lambda d, h: h.sum() * d,
    "host indices": lambda d, h: d[INDICES],
    "a host mask": lambda d, h: d[h > 0],
    "a copy": lambda d, h: d.copy_(h),
    "a slice assigned": lambda d, h: d.__setitem__(slice(None), h) or d,
    "a move": lambda d, h: h.to(d),
    "a cast": lambda d, h: d.to(torch.float64),
    "a like": lambda d, h: torch.zeros_like(d),
    "an array": lambda d, h: torch.as_tensor(h.numpy(), device=d.device),
    "vmap": lambda d, h: torch.vmap(torch.func.grad(lambda x: x.square().sum()))(d[None]),
    "a copied layer": lambda d, h: copy.deepcopy(nn.Linear(3, 1).to(d.device))(d),
}
ON_HOST = {
    "cpu": lambda d, h: d.cpu(),
    "a copy back": lambda d, h: h.copy_(d),
    "a number as index": lambda d, h: h[d.argmax()],
    "a view as": lambda d, h: h.view_as(d),
    "numbers": lambda d, h: torch.tensor([d.sum(), d[0].item()]),
    "a host like": lambda d, h: torch.zeros_like(d, device="cpu"),
}


def using(device):
    return strict_device() if device == DEVICE else nullcontext()


@DEVICES
@pytest.mark.parametrize("name", REFUSED)
def test_mixes_are_refused(name, device):
    error = DeviceError if device == DEVICE else (RuntimeError, TypeError)
    with pytest.raises(error), using(device):
        REFUSED[name](torch.ones(3, device=device), torch.ones(3))


@DEVICES
@pytest.mark.parametrize(
    ("cases", "name"),
    [pytest.param(cases, name, id=name) for cases in (ON_DEVICE, ON_HOST) for name in cases],
)
def test_what_cuda_allows_has_the_right_place_and_value(cases, name, device):
    def result(place):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return cases[name](torch.arange(3.0, device=place), host)

    host = torch.ones(3)
    with using(device):
        found = result(device)
        assert str(found.device) == (device if cases is ON_DEVICE else "cpu")
        assert host.is_cpu
        found = found.cpu().clone()
    host = torch.ones(3)
    torch.testing.assert_close(found, result("cpu"))


@DEVICES
def test_a_move_shares_no_memory(device):
    with using(device):
        host = torch.zeros(2)
        moved = host.to(device).add_(1)
        moved.cpu().add_(1)
        assert (host.tolist(), moved.tolist()) == ([0, 0], [1, 1])


def test_other_threads_are_watched():
    with pytest.raises(DeviceError), strict_device(), ThreadPoolExecutor(1) as pool:
        pool.submit(torch.ones(1, device=DEVICE).numpy)


def test_another_gpu_is_refused():
    with pytest.raises(DeviceError, match="another GPU"), strict_device():
        torch.ones(1).cuda()


def test_a_refusal_that_was_caught_still_fails_the_test():
    with pytest.raises(DeviceError), strict_device(), suppress(RuntimeError):
        torch.ones(1, device=DEVICE).numpy()
