"""Whether a GPU that torch sees can run this build of torch, and what to install if not."""

from functools import cache

import torch

OLD_HARDWARE_BUILD = "cu126"  # the last with code for a V100, and it runs on drivers from 525
USUAL_BUILD = "cu130"


@cache
def gpu_problem(device: torch.device) -> str | None:
    """Torch counts GPUs without asking whether it can use them, so only a real kernel tells."""
    try:
        _run_kernels(device)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        return f"The GPU {device} cannot run torch {torch.__version__}: {cause}. {_remedy(device)}"
    return None


def how_to_install(build: str) -> str:
    return (
        f"torch's {build} build (`uv pip install --torch-backend {build} --reinstall-package torch "
        f"--reinstall-package torchvision torch torchvision`; for a client's image, TORCH={build})"
    )


def _run_kernels(device: torch.device) -> None:
    """Torch's own, cuDNN's and cuBLAS's. Reading the result waits for their errors."""
    ones = torch.ones(1, 1, 2, 2, device=device)
    float((torch.nn.functional.conv2d(ones, ones, padding=1)[0, 0, :2, :2] @ ones[0, 0]).sum())


def _remedy(device: torch.device) -> str:
    if not torch.cuda.is_available():
        if (torch.version.cuda or "12").startswith("12"):
            return "Update NVIDIA's driver."
        return f"Update NVIDIA's driver, or install {how_to_install(OLD_HARDWARE_BUILD)}."
    major, _ = capability = torch.cuda.get_device_capability(device)
    codes = [name[3:].rstrip("af") for name in torch.cuda.get_arch_list() if name[:3] == "sm_"]
    built_for = [divmod(int(code), 10) for code in codes]
    if not built_for or any((major, 0) <= each <= capability for each in built_for):
        return "See with nvidia-smi whether it is full or in use."
    build = OLD_HARDWARE_BUILD if capability < min(built_for) else USUAL_BUILD
    name = torch.cuda.get_device_name(device)
    return f"That build has no code for a {name}. Install {how_to_install(build)}."
