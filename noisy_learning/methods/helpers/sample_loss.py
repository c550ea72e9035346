"""What the methods share that are no more than a loss for each sample."""

from abc import abstractmethod

from pydantic import Field
from torch import Tensor, nn

from fedsift_base.options import Options as BaseOptions
from noisy_learning.data.samples import Batch
from noisy_learning.methods.base import Method, Moment, State
from noisy_learning.methods.helpers.mixing import mixup_loss

PROBABILITY_FLOOR = 1e-7


class SampleLoss(Method):
    class Options(BaseOptions):
        mixup: float = Field(0.0, ge=0, description="Mixup's alpha; 0 is off.")

    @abstractmethod
    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each sample's loss."""

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        alpha = self.options.mixup
        return mixup_loss(model, batch.inputs, batch.labels, alpha, moment, self.losses)


def at_labels(by_class: Tensor, labels: Tensor) -> Tensor:
    return by_class.gather(1, labels[:, None]).squeeze(1)
