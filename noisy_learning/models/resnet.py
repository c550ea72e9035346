"""ResNet-18, 20, 32 and 34 for small images: a 3 x 3 stem, and no pooling after it."""

from collections import OrderedDict
from typing import ClassVar

from torch import Tensor, nn


class PaddedShortcut(nn.Module):
    """Without parameters: it takes every other pixel, and the new channels are zeros."""

    def forward(self, inputs: Tensor) -> Tensor:
        half = inputs.shape[1] // 2
        return nn.functional.pad(inputs[:, :, ::2, ::2], (0, 0, 0, 0, half, half))


class Block(nn.Module):
    def __init__(self, channels: int, width: int, projects: bool = True) -> None:
        super().__init__()
        stride = 1 if channels == width else 2
        self.first = _normed_convolution(channels, width, 3, stride)
        self.second = _normed_convolution(width, width, 3)
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1:
            self.shortcut = (
                _normed_convolution(channels, width, 1, 2) if projects else PaddedShortcut()
            )

    def forward(self, inputs: Tensor) -> Tensor:
        total: Tensor = self.second(self.first(inputs).relu_()) + self.shortcut(inputs)
        return total.relu_()


class SmallImageResNet(nn.Module):
    WIDTHS: ClassVar[tuple[int, ...]] = (64, 128, 256, 512)
    DEPTHS: ClassVar[tuple[int, ...]]  # blocks of each width
    PROJECTS: ClassVar[bool] = True  # whether a shortcut to a new width is a convolution

    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        channels = self.WIDTHS[0]
        self.stem = _normed_convolution(shape[0], channels, 3)
        self.blocks = nn.Sequential()
        for width, depth in zip(self.WIDTHS, self.DEPTHS, strict=True):
            for _ in range(depth):
                self.blocks.append(Block(channels, width, self.PROJECTS))
                channels = width
        self.head = nn.Linear(channels, classes)

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.stem(inputs).relu_()).mean((2, 3)))
        return logits


class ResNet18(SmallImageResNet):
    DEPTHS = (2, 2, 2, 2)


class ResNet34(SmallImageResNet):
    DEPTHS = (3, 4, 6, 3)


class ResNet20(SmallImageResNet):
    WIDTHS, DEPTHS, PROJECTS = (16, 32, 64), (3, 3, 3), False


class ResNet32(SmallImageResNet):
    WIDTHS, DEPTHS, PROJECTS = (16, 32, 64), (5, 5, 5), False


def _normed_convolution(channels: int, width: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, width, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=convolution, norm=nn.BatchNorm2d(width)))
