"""Federated learning on noisy labels and skewed data.

The names in `__all__` are the public API. Everything else, in every package, is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fedsift_base.registry import refuse_hidden_packages

if TYPE_CHECKING:
    from fed_protocol.local_client import LocalClient
    from fed_protocol.messages import Client
    from fed_protocol.operations import Operation, Train
    from fedsift.api.demo import demo
    from fedsift.api.runs import resume, run
    from fedsift.api.scenes import build, inspect
    from fedsift.api.shards import import_data
    from fedsift.deployment.provisioning import provision_add, provision_init, provision_revoke
    from fedsift.deployment.serving import serve
    from fedsift.inference.verbs import audit, load_model, predict
    from fedsift.reports.page import report
    from fedsift.sweeps.verbs import sweep
    from fedsift_base.errors import InputError, RunError
    from fedsift_base.options import Options
    from noisy_data.schema.task import Task
    from noisy_learning.arrays import Arrays, ArraySpec
    from noisy_learning.data.samples import Batch, Samples
    from noisy_learning.methods.base import Method, Moment, Progress, Setup, State
    from strategies.engine.base import RoundStrategy
    from strategies.engine.round import Round

__all__ = [
    "ArraySpec",
    "Arrays",
    "Batch",
    "Client",
    "InputError",
    "LocalClient",
    "Method",
    "Moment",
    "Operation",
    "Options",
    "Progress",
    "Round",
    "RoundStrategy",
    "RunError",
    "Samples",
    "Setup",
    "State",
    "Task",
    "Train",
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
    "fedsift.api.demo": ("demo",),
    "fedsift.deployment.provisioning": ("provision_add", "provision_init", "provision_revoke"),
    "fedsift.deployment.serving": ("serve",),
    "fedsift.reports.page": ("report",),
    "fedsift.api.runs": ("resume", "run"),
    "fedsift.api.scenes": ("build", "inspect"),
    "fedsift.api.shards": ("import_data",),
    "fedsift.sweeps.verbs": ("sweep",),
    "fedsift.inference.verbs": ("audit", "load_model", "predict"),
    "fedsift_base.errors": ("InputError", "RunError"),
    "noisy_learning.methods.base": ("Method", "Moment", "Progress", "Setup", "State"),
    "fedsift_base.options": ("Options",),
    "noisy_learning.data.samples": ("Batch", "Samples"),
    "strategies.engine.base": ("RoundStrategy",),
    "strategies.engine.round": ("Round",),
    "fed_protocol.messages": ("Client",),
    "fed_protocol.operations": ("Operation", "Train"),
    "fed_protocol.local_client": ("LocalClient",),
    "noisy_data.schema.task": ("Task",),
    "noisy_learning.arrays": ("Arrays", "ArraySpec"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            refuse_hidden_packages()
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'fedsift' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
