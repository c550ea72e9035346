"""FedLSR's second view of a batch. Each sample has its own draw, made on the batch's device."""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn

from noisy_data.schema.task import Task

JITTER, HUE_JITTER = 0.8, 0.2  # the second in turns of the colour wheel
JITTER_CHANCE, GREY_CHANCE, FLIP_CHANCE = 0.8, 0.2, 0.5
LUMA = (0.299, 0.587, 0.114)


def rotated(inputs: Tensor, task: Task, degrees: float) -> Tensor:
    """Turn each image by up to `degrees` either way. The corners are filled with black."""
    mean, std, _ = _constants(task.mean, task.std, inputs.device)
    angles = math.radians(degrees) * _either_way(inputs).flatten()
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    aspect = inputs.shape[2] / inputs.shape[3]  # the grid runs from -1 to 1 along both sides
    matrices = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], 1).view(-1, 2, 3)
    grid = nn.functional.affine_grid(matrices, list(inputs.shape), align_corners=False)
    turned = nn.functional.grid_sample(inputs * std + mean, grid, align_corners=False)
    return (turned - mean) / std


def recoloured(inputs: Tensor, task: Task) -> Tensor:
    """Flip, jitter brightness, contrast, saturation and hue, and sometimes drop the colour."""
    mean, std, luma = _constants(task.mean, task.std, inputs.device)
    pixels = inputs * std + mean
    pixels = torch.where(_uniform(inputs) < FLIP_CHANCE, pixels.flip(3), pixels)

    def grey(images: Tensor) -> Tensor:
        return (images * luma).sum(1, keepdim=True)

    def scaled_from(centre: Tensor | float, images: Tensor) -> Tensor:
        return (centre + (images - centre) * (1 + JITTER * _either_way(inputs))).clamp(0, 1)

    jittered = scaled_from(0.0, pixels)
    jittered = scaled_from(grey(jittered).mean((2, 3), keepdim=True), jittered)
    jittered = scaled_from(grey(jittered), jittered)
    jittered = _hue_turned(jittered, math.tau * HUE_JITTER * _either_way(inputs))
    pixels = torch.where(_uniform(inputs) < JITTER_CHANCE, jittered, pixels)
    pixels = torch.where(_uniform(inputs) < GREY_CHANCE, grey(pixels), pixels)
    return (pixels - mean) / std


def _hue_turned(pixels: Tensor, angles: Tensor) -> Tensor:
    """Rotate each colour about the axis of greys."""
    on_axis = pixels.mean(1, keepdim=True)
    across = (pixels.roll(1, 1) - pixels.roll(-1, 1)) / math.sqrt(3)
    return (on_axis + (pixels - on_axis) * angles.cos() + across * angles.sin()).clamp(0, 1)


def _uniform(inputs: Tensor) -> Tensor:
    return torch.rand(len(inputs), 1, 1, 1, device=inputs.device)


def _either_way(inputs: Tensor) -> Tensor:
    return 2 * _uniform(inputs) - 1


@lru_cache(maxsize=8)  # a copy to the device at every step would make the host wait
def _constants(
    mean: tuple[float, ...], std: tuple[float, ...], device: torch.device
) -> list[Tensor]:
    return [torch.tensor(values, device=device).view(1, -1, 1, 1) for values in (mean, std, LUMA)]
