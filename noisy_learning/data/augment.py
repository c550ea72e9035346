"""Augmentation of whole batches on their device, each sample with its own random draw."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedsift_base.errors import InputError, unknown

SMALLEST_AREA, WIDEST_ASPECT = 0.08, 4 / 3  # of a resized crop, as in torchvision
TRIES = 10


@dataclass(frozen=True)
class Augmentation:
    """Both methods take and return uint8 pixels: samples x height x width x channels.

    Training pads with black, crops at random, mirrors and rotates, in that order. The draws come
    from torch's generator for the pixels' device, and no value is read back from there.
    """

    padding: int = 0
    side: int | None = None  # of the square crop; None keeps the image's size
    flips: bool = False
    degrees: float = 0.0  # the largest rotation, either way
    resizes: bool = False  # whether the crop has a random size and shape, and is scaled to `side`

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        # With padding as wide as the image, a crop could miss the image altogether.
        smallest = max(self.side or 1, self.padding + 1)
        if min(height, width) < smallest:
            raise InputError(
                f"This augmentation needs images of at least {smallest} x {smallest}, and these "
                f"are {height} x {width}. Choose another --augment, such as none."
            )
        return self.side or height, self.side or width

    def for_training(self, pixels: Tensor) -> Tensor:
        if self.resizes:
            pixels = _resized_crop(pixels, *self.output_size(*pixels.shape[1:3]))
        elif self.padding or self.side:
            size = self.output_size(*pixels.shape[1:3])
            pixels = _crop_at_random(_padded(pixels, self.padding), *size)
        if self.flips:
            is_mirrored = torch.rand(len(pixels), 1, 1, 1, device=pixels.device) < 0.5
            pixels = torch.where(is_mirrored, pixels.flip(2), pixels)
        if self.degrees:
            limit = math.radians(self.degrees)
            angles = torch.empty(len(pixels), device=pixels.device).uniform_(-limit, limit)
            pixels = rotate(pixels, angles)
        return pixels

    def for_testing(self, pixels: Tensor) -> Tensor:
        if self.side is None:
            return pixels
        top, left = (round((length - self.side) / 2) for length in pixels.shape[1:3])
        return pixels[:, top : top + self.side, left : left + self.side]


AUGMENTATIONS = {
    "none": Augmentation(),
    "crop-flip": Augmentation(padding=4, flips=True),
    "crop-flip-rotate": Augmentation(padding=4, flips=True, degrees=20),
    "crop224-flip": Augmentation(side=224, flips=True),
    "resized299-flip": Augmentation(side=299, flips=True, resizes=True),
}
BY_DATASET = {
    "svhn": "crop-flip",
    "cifar10": "crop-flip",
    "cifar10n": "crop-flip",
    "cifar100": "crop-flip-rotate",
    "cifar100n": "crop-flip-rotate",
    "clothing1m": "crop224-flip",
    "webvision": "resized299-flip",
}


def augmentation_for(setting: str, dataset: str) -> Augmentation:
    """Read the run setting `augment`. `auto` is the benchmark's choice for the data set."""
    name = BY_DATASET.get(dataset, "none") if setting == "auto" else setting
    if name not in AUGMENTATIONS:
        raise unknown("augmentation", name, ["auto", *AUGMENTATIONS])
    return AUGMENTATIONS[name]


def rotate(pixels: Tensor, angles: Tensor) -> Tensor:
    """Turn each image anticlockwise by its angle, in radians: nearest pixel, black corners."""
    count, height, width, channels = pixels.shape
    middle_row, middle_column = (height - 1) / 2, (width - 1) / 2
    down = torch.arange(height, device=pixels.device).view(-1, 1) - middle_row
    across = torch.arange(width, device=pixels.device) - middle_column
    cos, sin = angles.cos().view(-1, 1, 1), angles.sin().view(-1, 1, 1)
    # Whatever falls outside the image is clamped onto a black border of one pixel.
    rows = (across * sin + (down * cos + middle_row)).round_().clamp_(-1, height).long() + 1
    columns = (across * cos - (down * sin - middle_column)).round_().clamp_(-1, width).long() + 1
    sources = (rows * (width + 2) + columns).view(count, -1, 1).expand(-1, -1, channels)
    return _padded(pixels, 1).flatten(1, 2).gather(1, sources).view(pixels.shape)


def _padded(pixels: Tensor, border: int) -> Tensor:
    return nn.functional.pad(pixels, (0, 0, *[border] * 4)) if border else pixels


def _crop_at_random(pixels: Tensor, height: int, width: int) -> Tensor:
    # A view of every possible crop, from which each sample picks one.
    crops = pixels.unfold(1, height, 1).unfold(2, width, 1).permute(0, 1, 2, 4, 5, 3)
    count, tops, lefts = crops.shape[:3]
    top = torch.randint(tops, (count,), device=pixels.device)
    left = torch.randint(lefts, (count,), device=pixels.device)
    return crops[torch.arange(count, device=pixels.device), top, left]


def _resized_crop(pixels: Tensor, height: int, width: int) -> Tensor:
    count, rows, columns, channels = pixels.shape
    draws = pixels.new_empty((count, TRIES, 1), dtype=torch.float32)
    areas = torch.empty_like(draws).uniform_(SMALLEST_AREA, 1)
    aspects = draws.uniform_(-1, 1).mul_(math.log(WIDEST_ASPECT)).exp_() * (rows / columns)
    tries = torch.cat([areas * aspects, areas / aspects], 2).sqrt_()  # shares of width and height
    first_fitting = (tries.amax(2) <= 1).int().argmax(1)
    spans = tries[torch.arange(count, device=pixels.device), first_fitting].clamp_(max=1)
    centres = (1 - spans) * torch.empty_like(spans).uniform_(-1, 1)
    boxes = torch.cat([spans.diag_embed(), centres[:, :, None]], 2)
    grid = nn.functional.affine_grid(boxes, [count, channels, height, width], align_corners=False)
    planes = nn.functional.grid_sample(
        pixels.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False
    )
    return planes.round_().to(torch.uint8).permute(0, 2, 3, 1).contiguous()
