"""Losses that methods share: cross-entropy, mixup with its penalty, and one for each sample."""

import math
from abc import abstractmethod
from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor, nn

from fedsift_base.options import Options as BaseOptions
from noisy_learning.data.samples import Batch
from noisy_learning.methods.base import Method, Moment, State

PROBABILITY_FLOOR = 1e-7
Criterion = Callable[[Tensor, Tensor], Tensor]
"""From logits and labels to each sample's loss."""


def cross_entropies(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits, labels, reduction="none")


def draw_share(alpha: float, moment: Moment) -> float:
    """How much of a blend is the sample's own. With `alpha` 0, all of it."""
    return float(moment.rng.beta(alpha, alpha)) if alpha else 1.0


def draw_partners(labels: Tensor) -> Tensor:
    return torch.randperm(len(labels), device=labels.device)


def blend(values: Tensor, partners: Tensor, share: float | Tensor) -> Tensor:
    return torch.lerp(values[partners], values, share)


def mixup_loss(
    model: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    alpha: float,
    moment: Moment,
    criterion: Criterion = cross_entropies,
) -> Tensor:
    """The mean loss of a mixed batch or, with `alpha` 0, of the batch as it is."""
    if not alpha:
        return criterion(model(inputs), labels).mean()
    share, partners = draw_share(alpha, moment), draw_partners(labels)
    logits = model(blend(inputs, partners, share))
    return torch.lerp(criterion(logits, labels[partners]), criterion(logits, labels), share).mean()


def imbalance(mean_prediction: Tensor) -> Tensor:
    """KL(uniform || mean prediction), which keeps self-made labels from ending in one class."""
    floor = torch.finfo(mean_prediction.dtype).eps ** 2
    return -mean_prediction.clamp_min(floor).log().mean() - math.log(len(mean_prediction))


class SampleLoss(Method):
    """A method that is no more than a loss for each sample."""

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
