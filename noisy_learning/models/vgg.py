"""FedNoisy's VGG-11, 13, 16 and 19, without BatchNorm."""

from typing import ClassVar

from torch import Tensor, nn

from fedsift_base.errors import InputError

WIDTHS = (64, 128, 256, 512, 512)
SMALLEST_SIDE = 2 ** len(WIDTHS)
HEAD_WIDTH = 512


class VGG(nn.Module):
    DEPTHS: ClassVar[tuple[int, ...]]  # convolutions of each width

    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        channels, *sides = shape
        if min(sides) < SMALLEST_SIDE:
            raise InputError(
                f"{type(self).__name__.lower()} needs images of at least {SMALLEST_SIDE} x "
                f"{SMALLEST_SIDE}, and these are {sides[0]} x {sides[1]}. Choose another --model, "
                "such as cnn or resnet18."
            )
        self.features = nn.Sequential()
        for width, depth in zip(WIDTHS, self.DEPTHS, strict=True):
            for _ in range(depth):
                self.features.extend([_convolution(channels, width), nn.ReLU(inplace=True)])
                channels = width
            self.features.append(nn.MaxPool2d(2))
        self.classifier = nn.Sequential(
            nn.Dropout(),
            nn.Linear(channels, HEAD_WIDTH),
            nn.ReLU(inplace=True),
            nn.Dropout(),
            nn.Linear(HEAD_WIDTH, HEAD_WIDTH),
            nn.ReLU(inplace=True),
            nn.Linear(HEAD_WIDTH, classes),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        # A 32 x 32 image leaves one position. The mean lets larger ones use the same head.
        logits: Tensor = self.classifier(self.features(inputs).mean((2, 3)))
        return logits


class VGG11(VGG):
    DEPTHS = (1, 1, 2, 2, 2)


class VGG13(VGG):
    DEPTHS = (2, 2, 2, 2, 2)


class VGG16(VGG):
    DEPTHS = (2, 2, 3, 3, 3)


class VGG19(VGG):
    DEPTHS = (2, 2, 4, 4, 4)


def _convolution(channels: int, width: int) -> nn.Conv2d:
    # Without BatchNorm, torch's default start is too faint to get through so many layers.
    layer = nn.Conv2d(channels, width, 3, padding=1)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer
