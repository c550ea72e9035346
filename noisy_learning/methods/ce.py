"""Plain cross-entropy: the baseline that trusts every label."""

from torch import Tensor

from noisy_learning.methods.helpers.mixing import cross_entropies
from noisy_learning.methods.helpers.sample_loss import SampleLoss


class CrossEntropy(SampleLoss):
    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return cross_entropies(logits, labels)
