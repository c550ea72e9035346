"""From "Early-Learning Regularization Prevents Memorization of Noisy Labels"."""

from pydantic import Field
from torch import Tensor, nn

from fedsift_base.options import Options as BaseOptions
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.methods.base import Method, Moment, State

TARGETS = "targets"  # samples x classes: the moving average of the predictions
MARGIN = 1e-4  # keeps probabilities off 0 and 1, and so the logarithm finite


class EarlyLearningRegularization(Method):
    class Options(BaseOptions):
        weight: float = Field(3.0, ge=0, description="Of the regulariser: the paper's lambda.")
        beta: float = Field(0.7, ge=0, lt=1, description="The momentum of the targets.")

    def prepare(self, model: nn.Module, samples: Samples, state: State, moment: Moment) -> State:
        predicted = _probabilities(samples.logits(model))
        targets = (1 - self.options.beta) * predicted / predicted.sum(1, keepdim=True)
        return {TARGETS: targets + self.options.beta * state.get(TARGETS, 0.0)}

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        logits = model(batch.inputs)
        agreement = (state[TARGETS][batch.indices] * _probabilities(logits)).sum(1)
        regulariser: Tensor = self.options.weight * (-agreement).log1p().mean()
        return nn.functional.cross_entropy(logits, batch.labels) + regulariser


def _probabilities(logits: Tensor) -> Tensor:
    return logits.softmax(1).clamp(MARGIN, 1 - MARGIN)
