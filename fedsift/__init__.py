"""Federated learning on noisy labels and skewed data.

The names in `__all__` are the public API. Everything else, in every package, is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedsift.demonstration import demo
    from fedsift.deployment.provisioning import provision_add, provision_init, provision_revoke
    from fedsift.deployment.serving import serve
    from fedsift.reports.verbs import report
    from fedsift.runs import resume, run
    from fedsift.scenes import build, inspect
    from fedsift.shards import import_data
    from fedsift.sweeps.verbs import sweep
    from fedsift.trained.verbs import audit, load_model, predict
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
    "audit",
    "build",
    "demo",
    "import_data",
    "inspect",
    "load_model",
    "predict",
    "provision_add",
    "provision_init",
    "provision_revoke",
    "report",
    "resume",
    "run",
    "serve",
    "sweep",
]

# Imported on first use, so that `fedsift --help` does not wait for torch.
_HOMES = {
    "fedsift.demonstration": ("demo",),
    "fedsift.deployment.provisioning": ("provision_add", "provision_init", "provision_revoke"),
    "fedsift.deployment.serving": ("serve",),
    "fedsift.reports.verbs": ("report",),
    "fedsift.runs": ("resume", "run"),
    "fedsift.scenes": ("build", "inspect"),
    "fedsift.shards": ("import_data",),
    "fedsift.sweeps.verbs": ("sweep",),
    "fedsift.trained.verbs": ("audit", "load_model", "predict"),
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
