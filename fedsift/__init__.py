"""Federated learning on noisy labels and skewed data.

The names in `__all__` are the public API. Everything else, in every package, is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedsift.demonstration import demo
    from fedsift.deployment.provisioning import provision_add, provision_init, provision_revoke
    from fedsift.deployment.serving import serve
    from fedsift.runs import resume, run
    from fedsift.scenes import build, inspect
    from noisy_data.errors import InputError, RunError
    from noisy_learning.method import Method, Moment, Progress, State
    from noisy_learning.registry import Options
    from noisy_learning.samples import Batch, Samples
    from strategies.base import RoundStrategy

__all__ = [
    "Batch",
    "InputError",
    "Method",
    "Moment",
    "Options",
    "Progress",
    "RoundStrategy",
    "RunError",
    "Samples",
    "State",
    "build",
    "demo",
    "inspect",
    "provision_add",
    "provision_init",
    "provision_revoke",
    "resume",
    "run",
    "serve",
]

# Imported on first use, so that `fedsift --help` does not wait for torch.
_HOMES = {
    "fedsift.demonstration": ("demo",),
    "fedsift.deployment.provisioning": ("provision_add", "provision_init", "provision_revoke"),
    "fedsift.deployment.serving": ("serve",),
    "fedsift.runs": ("resume", "run"),
    "fedsift.scenes": ("build", "inspect"),
    "noisy_data.errors": ("InputError", "RunError"),
    "noisy_learning.method": ("Method", "Moment", "Progress", "State"),
    "noisy_learning.registry": ("Options",),
    "noisy_learning.samples": ("Batch", "Samples"),
    "strategies.base": ("RoundStrategy",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'fedsift' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
