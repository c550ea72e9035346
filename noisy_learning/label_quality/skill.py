"""How good a model is, told from labels that are partly wrong.

Wrong labels fall on sure and unsure samples alike. The model's mistakes fall on the unsure.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

SUREST = 0.25  # the share of each predicted class on which the model is taken to be right
FAINTEST_SIGNAL = 0.05  # agreement above chance, below which a model has learnt nothing
LOWEST_TOLD = 0.5  # a lower skill is too uncertain to divide by


def agreement(logits: Tensor, labels: Tensor) -> NDArray[np.float64]:
    """Shares of the labels: all; those that agree with the model; those that would if each class
    did as well as its surest samples; and those that would by chance. Clients' counts add up.
    """
    sureness, predicted = logits.log_softmax(1).max(1)
    order = sureness.argsort(descending=True, stable=True)
    order = order[predicted[order].argsort(stable=True)]
    predicted, agrees = predicted[order], predicted[order] == labels[order]
    sizes, labelled = (each.bincount(minlength=logits.shape[1]) for each in (predicted, labels))
    rank = torch.arange(len(order), device=order.device) - (sizes.cumsum(0) - sizes)[predicted]
    surest = (sizes * SUREST).ceil()
    flawless = (sizes / surest.clamp_min(1))[predicted][agrees & (rank < surest[predicted])].sum()
    by_chance = (sizes * labelled).sum() / len(labels)
    counts = len(labels), float(agrees.sum()), float(flawless), float(by_chance)
    return np.array([count / len(labels) for count in counts])


def skill_of(counts: NDArray[np.float64]) -> float:
    """0 for a model at chance, and 1 for one whose every disagreement is a wrong label."""
    size, agreeing, flawless, by_chance = counts
    reachable = max(flawless - by_chance, FAINTEST_SIGNAL * size + math.sqrt(size))
    return float(np.clip((agreeing - by_chance) / reachable, 0, 1))


def wrong_share(shares: NDArray[np.float64], skill: float) -> float:
    """The share of labels that a flawless model would contradict."""
    _, agreeing, _, by_chance = shares
    return float(np.clip(1 - by_chance - (agreeing - by_chance) / max(skill, LOWEST_TOLD), 0, 1))
