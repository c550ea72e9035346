"""What a client must know about the run, and what both sides build from that."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from fed_protocol.messages import RunPrivacy
from fed_protocol.settings import Settings
from fedsift_base.errors import InputError
from fedsift_base.options import parse_options
from fedsift_base.registry import look_up
from noisy_data.schema.task import Task
from noisy_learning.backbones.spec import BackboneSpec
from noisy_learning.compression import Codec, Shapes, codec_for
from noisy_learning.data.augment import Augmentation, augmentation_for
from noisy_learning.fine_tuning.model import TunedBlueprint
from noisy_learning.fine_tuning.targets import ProbeTargets
from noisy_learning.methods import METHODS
from noisy_learning.methods.base import Method, Setup
from noisy_learning.models import default_model
from noisy_learning.models.blueprint import Blueprint
from noisy_learning.training.optimizer import GlobalUpdate, Optimizer


class Job(BaseModel, frozen=True):
    """It travels in every message, because a deployed ClientApp starts afresh for each."""

    run_id: str  # ours, since Flower's changes on resume
    launch_id: str  # new at each start or resume, so that nothing cached outlives one
    settings: Settings
    task: Task
    horizon: int  # the rounds first planned
    stepwise: bool
    frozen: str = ""  # the checksum of the weights that never change, and so stay out of messages
    backbone: BackboneSpec | None = None
    probe: str = Field("", pattern=r"^[0-9a-f]{0,32}$")  # the run that is tuned; it names a folder
    splines: tuple[int, ...] = ()
    matrices: Shapes = ()  # the trained tensors, if messages are compressed

    @property
    def model_task(self) -> Task:
        """The task as the model sees it, after any backbone."""
        return self.task.embedded(self.backbone.output_width) if self.backbone else self.task

    @property
    def privacy(self) -> RunPrivacy:
        return RunPrivacy.of(self.settings, self.run_id)

    @property
    def trains_on_targets(self) -> bool:
        """Whether the probe's audit takes the place of `sift`'s own noise model."""
        return bool(self.probe) and self.settings.method == "sift"

    def method(self) -> Method:
        name = self.settings.method
        kind = ProbeTargets if self.trains_on_targets else look_up("method", name, METHODS)
        if not (isinstance(kind, type) and issubclass(kind, Method)):
            raise InputError(f"The method '{name}' must be a subclass of fedsift.Method.")
        if kind.__abstractmethods__:
            raise InputError(f"The method '{name}' must define loss().")
        options = parse_options(kind.Options, self.settings.method_options, name)
        strategy, architecture = self.settings.strategy, lambda: self.blueprint().architecture()
        epochs = self.settings.local_epochs
        return kind(options, Setup(self.model_task, strategy, self.stepwise, architecture, epochs))

    def simulation_grid(self) -> str:
        if self.settings.grid != "auto":
            return self.settings.grid
        # Flower's simulation takes at least 100 ms a step.
        return "local" if self.stepwise else "flower"

    def augmentation(self) -> Augmentation:
        return augmentation_for(self.settings.augment, self.model_task.dataset)

    def blueprint(self) -> Blueprint:
        settings, (height, width, channels) = self.settings, self.model_task.shape
        blueprint = Blueprint(
            name=default_model(self.model_task) if settings.model == "auto" else settings.model,
            shape=(channels, *self.augmentation().output_size(height, width)),
            classes=len(self.task.classes),
            norm=settings.norm,
            precision=settings.precision,
            init_weights=settings.init_weights,
            splines=self.splines,
            holds_frozen=bool(self.frozen),
        )
        cut = self.backbone.cut if self.backbone else None
        return TunedBlueprint(**vars(blueprint), cut=cut) if cut else blueprint

    def codec(self, *, is_first: bool = False) -> Codec:
        """A whole model, unlike its change, is not of low rank."""
        kind = self.settings.compress
        kind = "int8" if is_first and kind.startswith("low-rank") else kind
        return codec_for(kind, self.matrices, self.stepwise)

    def is_compressible(self, array: NDArray[Any]) -> bool:
        """Whether it is laid out like the model's parameters."""
        count = sum(rows * columns for rows, columns in self.matrices)
        return array.dtype == np.float32 and array.shape == (count,)

    def update(self) -> GlobalUpdate:
        s = self.settings
        optimizer = Optimizer(s.optimizer, s.lr, s.momentum, s.weight_decay, s.lr_schedule)
        return GlobalUpdate(optimizer, s.weight_averaging)
