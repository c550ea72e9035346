"""Plain cross-entropy: the baseline that trusts every label."""

from torch import Tensor, nn

from noisy_learning.method import Method, Moment, State
from noisy_learning.samples import Batch


class CrossEntropy(Method):
    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        return nn.functional.cross_entropy(model(batch.inputs), batch.labels)
