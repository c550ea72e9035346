"""Federated learning on noisy labels and skewed data.

The names in `__all__` are the public API. Everything else, in every package, is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fedsift_base.registry import refuse_hidden_packages

if TYPE_CHECKING:
    from fed_protocol.local_client import LocalClient as LocalClient
    from fed_protocol.messages import Client as Client
    from fed_protocol.operations import Operation as Operation
    from fed_protocol.operations import Train as Train
    from fedsift.api.demo import demo as demo
    from fedsift.api.inspecting import inspect as inspect
    from fedsift.api.runs import resume as resume
    from fedsift.api.runs import run as run
    from fedsift.api.scenes import build as build
    from fedsift.api.shards import import_data as import_data
    from fedsift.deployment.enrolment import provision_approve as provision_approve
    from fedsift.deployment.enrolment import provision_request as provision_request
    from fedsift.deployment.provisioning import provision_add as provision_add
    from fedsift.deployment.provisioning import provision_init as provision_init
    from fedsift.deployment.provisioning import provision_revoke as provision_revoke
    from fedsift.deployment.renewal import provision_renew as provision_renew
    from fedsift.deployment.serving import serve as serve
    from fedsift.diagnostics.verbs import doctor as doctor
    from fedsift.diagnostics.verbs import status as status
    from fedsift.evaluation.verbs import evaluate as evaluate
    from fedsift.inference.verbs import audit as audit
    from fedsift.inference.verbs import load_model as load_model
    from fedsift.inference.verbs import predict as predict
    from fedsift.onnx_export.verbs import export as export
    from fedsift.reports.page import report as report
    from fedsift.reviewing.verbs import review as review
    from fedsift.sweeps.verbs import sweep as sweep
    from fedsift_base.errors import InputError as InputError
    from fedsift_base.errors import RunError as RunError
    from fedsift_base.options import Options as Options
    from noisy_data.schema.task import Task as Task
    from noisy_learning.arrays import Arrays as Arrays
    from noisy_learning.arrays import ArraySpec as ArraySpec
    from noisy_learning.data.samples import Batch as Batch
    from noisy_learning.data.samples import Samples as Samples
    from noisy_learning.methods.base import Method as Method
    from noisy_learning.methods.base import Moment as Moment
    from noisy_learning.methods.base import Progress as Progress
    from noisy_learning.methods.base import Setup as Setup
    from noisy_learning.methods.base import State as State
    from strategies.engine.base import RoundStrategy as RoundStrategy
    from strategies.engine.round import Round as Round

# Imported on first use, so that `fedsift --help` does not wait for torch.
_HOMES = {
    "fedsift.evaluation.verbs": ("evaluate",),
    "fedsift.api.demo": ("demo",),
    "fedsift.deployment.enrolment": ("provision_approve", "provision_request"),
    "fedsift.deployment.renewal": ("provision_renew",),
    "fedsift.deployment.provisioning": ("provision_add", "provision_init", "provision_revoke"),
    "fedsift.deployment.serving": ("serve",),
    "fedsift.reports.page": ("report",),
    "fedsift.api.runs": ("resume", "run"),
    "fedsift.api.scenes": ("build",),
    "fedsift.api.inspecting": ("inspect",),
    "fedsift.api.shards": ("import_data",),
    "fedsift.sweeps.verbs": ("sweep",),
    "fedsift.inference.verbs": ("audit", "load_model", "predict"),
    "fedsift.reviewing.verbs": ("review",),
    "fedsift.onnx_export.verbs": ("export",),
    "fedsift.diagnostics.verbs": ("doctor", "status"),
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


__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            refuse_hidden_packages()
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'fedsift' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
