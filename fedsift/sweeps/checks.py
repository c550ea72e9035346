"""A cell's settings, put through a run's own checks and completed, before anything trains."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

from fed_protocol.settings import Settings
from fedsift.sweeps.problems import Problems
from fedsift.sweeps.scene_store import KnownScene
from fedsift_base.registry import is_import_path, look_up
from noisy_data.schema.input_types import IMAGES
from noisy_data.schema.task import Task
from noisy_learning.methods import METHODS
from noisy_learning.models import MODELS
from server_app.runner.preflight import Federation, Plan, make_plan

FLOPS_A_WEIGHT = 6  # a multiplication and an addition, once forwards and twice backwards
# Data that none of our methods or augmentations refuses.
ROOMY = Task(dataset=IMAGES, classes=("a", "b"), shape=(224, 224, 3), mean=(0,) * 3, std=(1,) * 3)


@dataclass(frozen=True)
class Resolved:
    settings: Settings  # with no default left open
    flops_a_sample: float
    stepwise: bool


class Checker:
    """Cells that differ only in their seed, partition or noise are checked once."""

    def __init__(self, problems: Problems, *, dry_run: bool) -> None:
        self._problems = problems
        self._dry_run = dry_run
        self._seen: dict[object, Resolved | None] = {}

    def resolve(self, given: dict[str, Any], scene: KnownScene) -> Resolved | None:
        """Return None if the settings are refused, or if that takes the scene to tell."""
        # The cells may run where there is a GPU, and this machine have none.
        neutral = Settings.parse(given | {"seed": 0, "device": "cpu"})
        key = repr(neutral.given()), scene.task, scene.clients, scene.is_built
        if key not in self._seen:
            self._seen[key] = None
            with self._problems.noting():
                self._seen[key] = self._check(neutral, scene)
        if (found := self._seen[key]) is None:
            return None
        own = {"seed": given["seed"], "device": given.get("device", "auto")}
        return Resolved(found.settings.changed(own), found.flops_a_sample, found.stepwise)

    def _check(self, settings: Settings, scene: KnownScene) -> Resolved | None:
        if file := settings.weights_file():
            if not file.expanduser().is_file():
                self._problems.add(f"The init-weights file {file} does not exist.")
                return None
            settings = settings.changed({"init-weights": file.expanduser().resolve()})
        # A user's method may look at what a stand-in lacks, such as the classes' names.
        can_wait = is_import_path(settings.method) and not (scene.is_built or self._dry_run)
        if scene.task is None or can_wait:
            _check_without_data(settings, scene.clients)
            return None
        # A plan with a run id is a resumed run's, which fetches and reads no first weights.
        run_id = "" if file or (scene.is_built and not self._dry_run) else "check"
        plan = _plan(settings, scene.task, scene.clients, run_id)
        return Resolved(plan.job.settings, _flops_a_sample(plan), plan.job.stepwise)


def _plan(settings: Settings, task: Task, clients: int, run_id: str) -> Plan:
    return make_plan(settings, run_id, gather=lambda: Federation(task, clients, None, ""))


def _check_without_data(settings: Settings, clients: int) -> None:
    """Find the mistakes that no data could put right."""
    if settings.model != "auto":
        look_up("model", settings.model, MODELS)
    if is_import_path(settings.method):  # it may refuse any data but its own
        look_up("method", settings.method, METHODS)
        settings = settings.changed({"method": "ce", "method-options": ""})
    _plan(settings.changed({"model": "cnn", "init-weights": "random"}), ROOMY, clients, "check")


class _WeightUses(TorchFunctionMode):
    """Counts the multiplications in linear layers and convolutions.

    torch's own `FlopCounterMode` takes seconds to load.
    """

    count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (conv2d, linear) and len(args) > 1:
            self.count += result.numel() * args[1][0].numel()
        return result


def _flops_a_sample(plan: Plan) -> float:
    inputs = torch.zeros(2, *plan.job.blueprint().shape)
    with torch.no_grad(), torch.random.fork_rng(devices=[]), _WeightUses() as uses:
        plan.network.module.eval()(inputs.contiguous(memory_format=torch.channels_last))
    return FLOPS_A_WEIGHT * max(uses.count / len(inputs), len(plan.network.parameters))
