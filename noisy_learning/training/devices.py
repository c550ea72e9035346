"""Where and how torch computes."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_learning.training.gpu_check import USUAL_BUILD, gpu_problem, how_to_install

REUSED_BLOCK_BYTES = 30 * 2**20  # glibc's threshold adapts to blocks of up to 32 MiB


def resolve_device(name: str) -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into a device that works on this machine."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu" and torch.cuda.device_count():
            _warn_of_idle_gpu()
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise InputError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N.")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        has_cuda = torch.backends.cuda.is_built()
        fix = "Check nvidia-smi" if has_cuda else f"Install {how_to_install(USUAL_BUILD)}"
        raise InputError(
            f"The device {name} is not there: torch sees {count} GPU(s). "
            f"{fix}, or pass --device cpu."
        )
    device = torch.device("cuda", index)
    if problem := gpu_problem(device):
        gpu_problem.cache_clear()  # a GPU that was full may be free next time
        raise InputError(f"{problem} Or pass --device cpu.")
    return device


@cache
def _warn_of_idle_gpu() -> None:
    log.warning("Computing on the CPU. %s", gpu_problem(torch.device("cuda", 0)))


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    if precision == "auto" and device.type == "cuda":
        with torch.cuda.device(device):  # torch answers for the current GPU only
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return precision == "bf16"


@contextmanager
def strict_float32(precision: str, device: torch.device) -> Iterator[None]:
    """Make fp32 on a GPU mean what it does on a CPU: no TF32, and convolutions that repeat."""
    if device.type == "cpu" or uses_bfloat16(precision, device):
        yield
        return
    cudnn, before = torch.backends.cudnn, torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with cudnn.flags(cudnn.enabled, benchmark=False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_float32_matmul_precision(before)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Fix the thread count, on which the last bits of a result depend."""
    before = torch.get_num_threads()
    if before != count:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if before != count:
            torch.set_num_threads(before)


def blas_threads(count: int) -> AbstractContextManager[object]:
    """Likewise for NumPy."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=count, user_api="blas")
    return limit


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel, to be faulted in again.

    Freeing one large block raises its threshold for that. It saves a tenth of a small model's time.
    """
    torch.empty(REUSED_BLOCK_BYTES, dtype=torch.uint8, device="cpu")
