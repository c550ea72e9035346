"""Plain cross-entropy: the baseline that trusts every label."""

from torch import Tensor

from noisy_learning.methods.helpers.mixing import SampleLoss, cross_entropies


class CrossEntropy(SampleLoss):
    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return cross_entropies(logits, labels)
