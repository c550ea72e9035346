"""From "Generalized Cross Entropy Loss for Training Deep Neural Networks with Noisy Labels"."""

from pydantic import Field
from torch import Tensor, nn

from noisy_learning import registry
from noisy_learning.method import Method, Moment, State
from noisy_learning.samples import Batch

FLOOR = 1e-7


class GeneralizedCrossEntropy(Method):
    class Options(registry.Options):
        q: float = Field(0.7, gt=0, le=1, description="Near 0 is cross-entropy; 1 is MAE.")

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        given = model(batch.inputs).softmax(1).gather(1, batch.labels[:, None]).clamp_min(FLOOR)
        loss: Tensor = ((1 - given**self.options.q) / self.options.q).mean()
        return loss
