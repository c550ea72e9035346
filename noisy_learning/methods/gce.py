"""From "Generalized Cross Entropy Loss for Training Deep Neural Networks with Noisy Labels"."""

from pydantic import Field
from torch import Tensor

from noisy_learning.methods.helpers.mixing import PROBABILITY_FLOOR, SampleLoss, at_labels


class GeneralizedCrossEntropy(SampleLoss):
    class Options(SampleLoss.Options):
        q: float = Field(0.7, gt=0, le=1, description="Near 0 is cross-entropy; 1 is MAE.")

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        q: float = self.options.q
        return (1 - at_labels(logits.softmax(1), labels).clamp_min(PROBABILITY_FLOOR).pow(q)) / q
