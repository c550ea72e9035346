"""From a model's name and the run's settings to a network that is ready to train."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import torch
from torch import Tensor, nn

from fedsift_base.errors import InputError
from fedsift_base.registry import look_up
from noisy_learning.methods.base import Method
from noisy_learning.models import MODELS, PRETRAINED
from noisy_learning.models.first_weights import Weights, load_weights, read_weights
from noisy_learning.models.linear import SplineLinear
from noisy_learning.models.norm import has_loaded_statistics, replace_batch_norm
from noisy_learning.training.devices import uses_bfloat16
from noisy_learning.training.network import Network
from noisy_learning.training.randomness import seed_for, seeded_torch

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Blueprint:
    name: str
    shape: tuple[int, int, int]  # channels, height, width, after augmentation
    classes: int
    norm: str = "batch"
    precision: str = "auto"
    init_weights: str = "auto"
    holds_frozen: bool = False  # keep the model's frozen parameters out of its weights
    splines: tuple[int, ...] = ()  # the features that `linear` bends

    @property
    def features(self) -> int:
        return math.prod(self.shape)

    def is_pretrained(self) -> bool:
        """Whether the first weights are other than random."""
        if self.init_weights == "auto":
            return self.name in PRETRAINED
        return self.init_weights != "random"

    def has_statistics(self) -> bool:
        """Whether the model's BatchNorm layers start with statistics that were learnt."""
        with seeded_torch(0, CPU):
            is_loaded = self.name not in MODELS and has_loaded_statistics(self.architecture())
        return is_loaded or self.is_pretrained()

    def network(
        self, method: Method, seed: int, device: torch.device, *, initial: bool = False
    ) -> Network:
        """Build what `method` trains. Only an `initial` one reads pretrained weights."""
        first = self._first_weights() if initial and self.is_pretrained() else None
        positions, frozen = count(), list[Tensor]()

        def make_model() -> nn.Module:
            model = self.architecture()
            replace_batch_norm(model, self.norm)
            if first is not None:
                load_weights(model, *first, next(positions))
            if self.holds_frozen:  # what a method freezes later, such as a teacher, it may change
                frozen.extend(each for each in model.parameters() if not each.requires_grad)
            if uses_bfloat16(self.precision, device):
                # Unlike a closure, a partial follows the model through `copy.deepcopy`.
                model.forward = partial(_in_bfloat16, model.forward)
            return model

        # Built on the CPU, so that a seed gives the same start on any device.
        with seeded_torch(seed_for(seed, "model"), CPU):
            return Network(method.build(make_model), device, frozen)

    def architecture(self) -> nn.Module:
        if self.splines:
            return SplineLinear(self.features, self.classes, self.splines)
        factory = look_up("model", self.name, MODELS)
        try:
            model = factory(self.shape, self.classes)
        except InputError:
            raise
        except Exception as error:  # a user's model may raise anything
            raise InputError(
                f"Cannot build the model '{self.name}' from the shape {self.shape} and "
                f"{self.classes} classes: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(model, nn.Module):
            raise InputError(f"The model '{self.name}' must be a torch.nn.Module.")
        return model

    def _first_weights(self) -> tuple[Weights, str]:
        """Return the weights, and what messages call them."""
        if self.init_weights == "auto":
            return look_up("model", self.name, PRETRAINED)(), f"{self.name}'s published file"
        return read_weights(Path(self.init_weights).expanduser()), self.init_weights


def _in_bfloat16(forward: Callable[..., Tensor], inputs: Tensor) -> Tensor:
    # Only the model runs under autocast: losses need float32 logits.
    with torch.autocast(inputs.device.type, torch.bfloat16):
        return forward(inputs).float()
