"""From "Long-tail learning via logit adjustment", with each client's own label frequencies."""

from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor, nn

from noisy_learning.arrays import Arrays, ArraySpec
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.methods.base import Method, Moment, State
from noisy_learning.methods.helpers.mixing import SampleLoss, cross_entropies, mixup_loss
from noisy_learning.methods.helpers.reports import FALLBACK, single_numbers
from noisy_learning.methods.helpers.specs import shares

LOG_PRIOR = "log_prior"


class LogitAdjustment(Method):
    class Options(SampleLoss.Options):
        tau: float = Field(1.0, ge=0, description="The weight of the log frequencies.")
        smoothing: float = Field(1.0, gt=0, description="Added to each class's count.")

    def prepare(self, model: nn.Module, samples: Samples, state: State, moment: Moment) -> State:
        counts = samples.labels.bincount(minlength=self.setup.classes)
        # The prior alone would explain a one-class shard, and leave the model no gradient.
        one_class = counts.count_nonzero() == 1
        smoothed = counts.masked_fill(one_class, 0).double() + self.options.smoothing
        return {LOG_PRIOR: (smoothed / smoothed.sum()).log().float(), FALLBACK: one_class}

    def adjusted(self, logits: Tensor, state: State) -> Tensor:
        return torch.add(logits, state[LOG_PRIOR], alpha=self.options.tau)

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        def criterion(logits: Tensor, labels: Tensor) -> Tensor:
            return cross_entropies(self.adjusted(logits, state), labels)

        return mixup_loss(model, batch.inputs, batch.labels, self.options.mixup, moment, criterion)

    def summarise(
        self, model: nn.Module, samples: Samples, state: State, moment: Moment
    ) -> tuple[State, Arrays]:
        return state, single_numbers(state)

    def summary_spec(self) -> Mapping[str, ArraySpec]:
        return shares(FALLBACK)
