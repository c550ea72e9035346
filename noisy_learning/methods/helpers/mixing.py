"""Mixup's blend of a batch with itself, and the penalty that usually goes with it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from noisy_learning.methods.base import Moment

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
