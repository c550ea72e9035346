"""From "Robust Loss Functions under Label Noise for Deep Neural Networks"."""

from pydantic import Field
from torch import Tensor

from noisy_learning.methods.helpers.mixing import SampleLoss, at_labels


class MeanAbsoluteError(SampleLoss):
    class Options(SampleLoss.Options):
        scale: float = Field(1.0, gt=0, description="2 is the L1 distance to the one-hot label.")

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        scale: float = self.options.scale
        return scale * (1 - at_labels(logits.softmax(1), labels))
