"""Two Beta distributions over a shard's losses, kept as a table from loss to doubt in a label."""

import torch
from torch import Tensor
from torch.distributions import Beta

from noisy_learning.methods.base import State
from noisy_learning.methods.helpers.gaussians import fit_two_peaks

TABLE, BOUNDS = "table", "bounds"
ENTRIES = 100
EM_STEPS = 10
MARGIN = 1e-4  # keeps scaled losses and probabilities off 0 and 1
TINY = 1e-12


def fit_noise_table(losses: Tensor) -> State | None:
    """Return the table and its two bounds, or None if the losses show no second peak."""
    if fit_two_peaks(losses) is None:
        return None
    values = losses.cpu().double()
    bottom, top = values.quantile(torch.tensor([0.05, 0.95], dtype=torch.float64))
    low = bottom + 1e-5
    if top <= low:
        return None
    scaled = (values[(values >= bottom) & (values <= top)] - low) / (top - bottom)
    scaled = scaled.masked_fill(scaled <= 0, 0.001).masked_fill(scaled >= 1, 0.999)
    fitted = _fit_betas(scaled.clamp(MARGIN, 1 - MARGIN))
    if fitted is None:
        return None
    table = _posteriors(torch.linspace(TINY, 1 - TINY, ENTRIES, dtype=torch.float64), *fitted)[1]
    # A wide high component also wins near 0. Were that the maximum, every label would be doubted.
    typical = int(ENTRIES * fitted[0].mean[0])
    table[:typical].clamp_(max=float(table[typical]))
    table[typical + int(table[typical:].argmax()) :] = table.max()
    fit = {TABLE: table.clamp(MARGIN, 1 - MARGIN), BOUNDS: torch.stack([low, top])}
    return {name: tensor.to(losses) for name, tensor in fit.items()}


def trusting_table(like: Tensor) -> State:
    """The fallback: every label is taken to be right."""
    return {TABLE: like.new_full((ENTRIES,), MARGIN), BOUNDS: like.new_tensor([0.0, 1.0])}


def noise_probabilities(losses: Tensor, state: State) -> Tensor:
    low, top = state[BOUNDS].unbind()
    scaled = ((losses - low) / (top - low + 1e-6)).nan_to_num().clamp(0.001, 0.999)
    return state[TABLE][(ENTRIES * scaled).long()]


def _fit_betas(scaled: Tensor) -> tuple[Beta, Tensor] | None:
    shapes = scaled.new_tensor([[1.0], [2.0]])
    betas, weights = Beta(shapes, shapes.flip(0)), scaled.new_full((2, 1), 0.5)
    for _ in range(EM_STEPS):
        shares = _posteriors(scaled, betas, weights)
        totals = shares.sum(1, keepdim=True)
        mean = (shares * scaled).sum(1, keepdim=True) / totals
        variance = (shares * (scaled - mean).square()).sum(1, keepdim=True) / totals
        # The floor holds a component that sits on equal losses at a finite height.
        sharpness = mean * (1 - mean) / variance.clamp_min(TINY) - 1
        if not (sharpness > 0).all():
            return None
        betas, weights = Beta(mean * sharpness, (1 - mean) * sharpness), totals / len(scaled)
    return (betas, weights) if betas.mean[0] < betas.mean[1] else None


def _posteriors(points: Tensor, betas: Beta, weights: Tensor) -> Tensor:
    densities: Tensor = (weights * betas.log_prob(points).exp()).clamp_min(TINY)
    return densities / densities.sum(0)
