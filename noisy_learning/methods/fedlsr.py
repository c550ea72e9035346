"""From "Towards Federated Learning against Noisy Labels via Local Self-Regularization"."""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fedsift_base.options import Options as BaseOptions
from noisy_learning.data.samples import Batch
from noisy_learning.methods.base import Method, Moment, State
from noisy_learning.methods.helpers.schedules import ramp, rounds_in
from noisy_learning.methods.helpers.views import recoloured, rotated

FLOOR = 1e-6
RGB = 3


class FedLSR(Method):
    class Options(BaseOptions):
        variant: Literal["code", "paper"] = Field(
            "code", description="The loss of the authors' program, or the one their text gives."
        )
        view: Literal["auto", "rotate", "colour"] = Field(
            "auto", description="The second view. auto is colour for RGB images, else rotate."
        )
        degrees: float = Field(30.0, ge=0, le=180, description="The largest rotation.")
        sharpen: float = Field(2.0, gt=0, description="The power of the mixed prediction.")
        gamma: float = Field(0.4, ge=0, description="The full weight of the views' divergence.")
        ramp: float = Field(0.2, ge=0, le=1, description="Share of the rounds to reach it.")
        temperature: float = Field(1 / 3, ge=1e-6, description="Of the predictions it compares.")
        entropy: float = Field(0.3, ge=0, description="The weight of the predictions' entropy.")

    def refusal(self) -> str | None:
        if not (inputs := self.setup.task.input_type).is_image:
            return f"fedlsr compares two views of an image, so it cannot train on {inputs.noun}."
        channels = self.setup.task.shape[2]
        if self.options.view == "colour" and channels != RGB:
            return f"fedlsr's view=colour needs RGB images, not {channels} channel(s). Use rotate."
        return None

    def second_view(self, inputs: Tensor) -> Tensor:
        if self.options.view != "rotate" and inputs.shape[1] == RGB:
            return recoloured(inputs, self.setup.task)
        return rotated(inputs, self.setup.task, self.options.degrees)

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        options, share = self.options, float(moment.rng.beta(1, 1))
        logits = torch.stack([model(batch.inputs), model(self.second_view(batch.inputs))])
        first, second = logits.log_softmax(2).unbind()
        log_mixed = torch.logaddexp(first + math.log(share), second + math.log1p(-share))
        sharpened = options.sharpen * log_mixed  # as logits
        cooled = (logits / options.temperature).softmax(2).clamp_min(FLOOR)
        divergence = _jensen_shannon(cooled)
        if options.variant == "code":
            # It takes probabilities for logits, which bounds the loss that a wrong label can cause.
            sharpened, logits = sharpened.softmax(1), cooled[0]
            divergence = divergence / self.setup.classes
        entropy = -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean()
        gamma = options.gamma * ramp(moment, 0, rounds_in(options.ramp, moment))
        penalties: Tensor = gamma * divergence + options.entropy * entropy
        return nn.functional.cross_entropy(sharpened, batch.labels) + penalties


def _jensen_shannon(views: Tensor) -> Tensor:
    """The batch's mean, from probabilities laid out as views x samples x classes."""
    return (views * (views / views.mean(0)).log()).sum(2).mean()
