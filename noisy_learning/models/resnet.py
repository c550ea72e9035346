"""ResNet-18 and ResNet-34 for small images: a 3 x 3 stem, and no pooling after it."""

from collections import OrderedDict
from typing import ClassVar

from torch import Tensor, nn

WIDTHS = (64, 128, 256, 512)


class Block(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        stride = 1 if channels == width else 2
        self.first = _normed_convolution(channels, width, 3, stride)
        self.second = _normed_convolution(width, width, 3)
        self.shortcut = nn.Identity() if stride == 1 else _normed_convolution(channels, width, 1, 2)

    def forward(self, inputs: Tensor) -> Tensor:
        total: Tensor = self.second(self.first(inputs).relu_()) + self.shortcut(inputs)
        return total.relu_()


class SmallImageResNet(nn.Module):
    DEPTHS: ClassVar[tuple[int, ...]]  # blocks of each width

    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        channels = WIDTHS[0]
        self.stem = _normed_convolution(shape[0], channels, 3)
        self.blocks = nn.Sequential()
        for width, depth in zip(WIDTHS, self.DEPTHS, strict=True):
            for _ in range(depth):
                self.blocks.append(Block(channels, width))
                channels = width
        self.head = nn.Linear(channels, classes)

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.stem(inputs).relu_()).mean((2, 3)))
        return logits


class ResNet18(SmallImageResNet):
    DEPTHS = (2, 2, 2, 2)


class ResNet34(SmallImageResNet):
    DEPTHS = (3, 4, 6, 3)


def _normed_convolution(channels: int, width: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, width, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=convolution, norm=nn.BatchNorm2d(width)))
