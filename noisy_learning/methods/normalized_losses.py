"""The losses compared in "Normalized Loss Functions for Deep Learning with Noisy Labels".

A normalised loss is divided by its sum over all labels, so symmetric noise cannot move its minimum.
"""

import math
from abc import abstractmethod

from pydantic import Field
from torch import Tensor

from noisy_learning.methods.gce import GeneralizedCrossEntropy
from noisy_learning.methods.helpers.mixing import (
    PROBABILITY_FLOOR,
    SampleLoss,
    at_labels,
    cross_entropies,
)
from noisy_learning.methods.sce import LOG_OF_ZERO

LOG_FLOOR = math.log(PROBABILITY_FLOOR)


class ScaledLoss(SampleLoss):
    class Options(SampleLoss.Options):
        scale: float = Field(1.0, gt=0, description="Multiplies the loss.")

    @abstractmethod
    def unscaled(self, log_p: Tensor, labels: Tensor) -> Tensor:
        """Return each sample's loss, given the log of its probabilities."""

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        scale: float = self.options.scale
        return scale * self.unscaled(logits.log_softmax(1), labels)

    @property
    def other_classes(self) -> int:
        return max(self.setup.classes - 1, 1)


class ReverseCrossEntropy(ScaledLoss):
    def unscaled(self, log_p: Tensor, labels: Tensor) -> Tensor:
        return LOG_OF_ZERO * at_labels(log_p, labels).expm1()


class NormalizedReverseCrossEntropy(ReverseCrossEntropy):
    def unscaled(self, log_p: Tensor, labels: Tensor) -> Tensor:
        return super().unscaled(log_p, labels) / (4 * self.other_classes)


class NormalizedMeanAbsoluteError(ScaledLoss):
    def unscaled(self, log_p: Tensor, labels: Tensor) -> Tensor:
        return -at_labels(log_p, labels).expm1() / (2 * self.other_classes)


class NormalizedCrossEntropy(ScaledLoss):
    def unscaled(self, log_p: Tensor, labels: Tensor) -> Tensor:
        return _normalized(-log_p.clamp_min(LOG_FLOOR), labels)


class NormalizedGeneralizedCrossEntropy(ScaledLoss):
    class Options(ScaledLoss.Options, GeneralizedCrossEntropy.Options):
        pass

    def unscaled(self, log_p: Tensor, labels: Tensor) -> Tensor:
        return _normalized(-(self.options.q * log_p.clamp_min(LOG_FLOOR)).expm1(), labels)


class Focal(SampleLoss):
    class Options(SampleLoss.Options):
        gamma: float = Field(
            0.5, ge=0, description="How far easy samples are discounted; 0 is cross-entropy."
        )

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _focal(-cross_entropies(logits, labels), self.options.gamma)


class NormalizedFocal(ScaledLoss):
    class Options(ScaledLoss.Options, Focal.Options):
        pass

    def unscaled(self, log_p: Tensor, labels: Tensor) -> Tensor:
        return _normalized(_focal(log_p.clamp_min(LOG_FLOOR), self.options.gamma), labels)


def _focal(log_p: Tensor, gamma: float) -> Tensor:
    # A power below 1 has an infinite slope at 0, where a sure prediction lands.
    return -(-log_p.expm1()).clamp_min(PROBABILITY_FLOOR).pow(gamma) * log_p


def _normalized(by_class: Tensor, labels: Tensor) -> Tensor:
    return at_labels(by_class, labels) / by_class.sum(1).clamp_min(PROBABILITY_FLOOR)
