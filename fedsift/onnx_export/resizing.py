"""Pillow's resize of 8-bit images, as two matrix products.

ONNX's own Resize neither rounds between the two passes nor crops within a pixel, and a network
notices the difference.
"""

from collections.abc import Callable

import torch
from PIL.Image import Resampling
from torch import Tensor

ONE = 2.0**22  # in Pillow's fixed point; float64 holds all its sums exactly


def _bicubic(distance: Tensor) -> Tensor:
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * -0.5
    return torch.where(distance < 1, near, far * (distance < 2))


def _lanczos(distance: Tensor) -> Tensor:
    angle = (distance + 1e-12) * torch.tensor(torch.pi, dtype=torch.float64)
    return 3 * angle.sin() * (angle / 3).sin() / (angle * angle) * (distance < 3)


FILTERS: dict[int, Callable[[Tensor], Tensor]] = {
    Resampling.BILINEAR: lambda distance: (1 - distance) * (distance < 1),
    Resampling.BICUBIC: _bicubic,
    Resampling.LANCZOS: _lanczos,
}


def resize(pixels: Tensor, size: tuple[int, int], resample: int, crop: float | None) -> Tensor:
    """Return float32 samples x channels x height x width, from pixels in that order of axes.

    Args:
        crop: The central square's share of the shorter side, or None for the whole image.
    """
    rows, columns = (torch.arange(length).double() for length in pixels.shape[2:])
    lengths = torch.stack([rows[-1], columns[-1]]) + 1
    starts, spans = torch.zeros_like(lengths), lengths
    if crop is not None:
        half = lengths.min() * torch.tensor(crop / 2, dtype=torch.float64)
        starts, ends = (lengths / 2 - half).float(), (lengths / 2 + half).float()  # as Pillow's box
        starts, spans = starts.double(), (ends - starts).double()
    down = _weights(rows, starts[0], spans[0], size[0], resample)
    across = _weights(columns, starts[1], spans[1], size[1], resample)
    across_first = _rounded(down @ _rounded(pixels.double() @ across.T).double())
    down_first = _rounded(_rounded(down @ pixels.double()).double() @ across.T)
    # Pillow goes down first where the height shrinks by over twice as much as the width.
    is_tall = lengths[0] - size[0] > (2 * (lengths[1] - size[1])).clamp(min=0.0)
    return torch.where(is_tall, down_first, across_first)


def _weights(positions: Tensor, start: Tensor, span: Tensor, size: int, resample: int) -> Tensor:
    """`size` x positions."""
    scale = span / size
    centres = start + (torch.arange(size).double() + 0.5) * scale
    weights = FILTERS[resample]((positions - centres[:, None] + 0.5).abs() / scale.clamp(min=1.0))
    return (weights / weights.sum(1, keepdim=True) * ONE + 0.5).floor()


def _rounded(sums: Tensor) -> Tensor:
    return (sums / ONE + 0.5).floor().float().clamp(0, 255)
