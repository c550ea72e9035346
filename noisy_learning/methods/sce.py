"""From "Symmetric Cross Entropy for Robust Learning with Noisy Labels"."""

import math

from pydantic import Field
from torch import Tensor

from noisy_learning.methods.helpers.mixing import SampleLoss, cross_entropies

LOG_OF_ZERO = math.log(1e-4)  # stands in for the one-hot label's zeros


class SymmetricCrossEntropy(SampleLoss):
    class Options(SampleLoss.Options):
        alpha: float = Field(0.1, ge=0, description="The weight of cross-entropy.")
        beta: float = Field(1.0, gt=0, description="The weight of reverse cross-entropy.")

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        forward = cross_entropies(logits, labels)
        reverse = LOG_OF_ZERO * (-forward).expm1()  # the other classes hold 1 - exp(-CE)
        losses: Tensor = self.options.alpha * forward + self.options.beta * reverse
        return losses
