"""ResNets whose blocks normalise and activate before they convolve.

From "Identity Mappings in Deep Residual Networks" and "Wide Residual Networks".
"""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, channels: int, width: int, stride: int, bias: bool) -> None:
        super().__init__()
        self.activation = _activation(channels)
        self.first = nn.Conv2d(channels, width, 3, stride, padding=1, bias=bias)
        self.between = _activation(width)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=bias)
        keeps_shape = stride == 1 and channels == width
        self.projection = None if keeps_shape else nn.Conv2d(channels, width, 1, stride, bias=bias)

    def forward(self, inputs: Tensor) -> Tensor:
        active = self.activation(inputs)
        shortcut = inputs if self.projection is None else self.projection(active)
        total: Tensor = self.second(self.between(self.first(active))) + shortcut
        return total


class PreResNet18(nn.Sequential):
    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__(
            nn.Conv2d(shape[0], 64, 3, padding=1, bias=False),
            _activation(64),
            _stages(64, (64, 128, 256, 512), depth=2, bias=False),
            Head(512, classes),
        )


class WideResNet(nn.Sequential):
    LAYERS: ClassVar[int]
    WIDENING: ClassVar[int]

    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        widths = [self.WIDENING * width for width in (16, 32, 64)]
        super().__init__(
            nn.Conv2d(shape[0], 16, 3, padding=1),
            _stages(16, widths, depth=(self.LAYERS - 4) // 6, bias=True),
            _activation(widths[-1]),
            Head(widths[-1], classes),
        )


class WideResNet28x10(WideResNet):
    LAYERS, WIDENING = 28, 10


class WideResNet40x2(WideResNet):
    LAYERS, WIDENING = 40, 2


class Head(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.mean((2, 3)))


def _activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def _stages(channels: int, widths: Sequence[int], depth: int, bias: bool) -> nn.Module:
    """Each stage but the first begins by halving the image."""
    blocks = nn.Sequential()
    for stage, width in enumerate(widths):
        for place in range(depth):
            blocks.append(Block(channels, width, 2 if stage and not place else 1, bias))
            channels = width
    return blocks
