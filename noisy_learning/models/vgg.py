"""FedNoisy's VGG-16, without BatchNorm: 15,245,130 parameters on CIFAR-10."""

from torch import Tensor, nn

from fedsift_base.errors import InputError

STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # width, and number of convolutions
SMALLEST_SIDE = 2 ** len(STAGES)
HEAD_WIDTH = 512


class VGG16(nn.Module):
    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        channels, *sides = shape
        if min(sides) < SMALLEST_SIDE:
            raise InputError(
                f"vgg16 needs images of at least {SMALLEST_SIDE} x {SMALLEST_SIDE}, and these are "
                f"{sides[0]} x {sides[1]}. Choose another --model, such as cnn or resnet18."
            )
        self.features = nn.Sequential()
        for width, depth in STAGES:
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


def _convolution(channels: int, width: int) -> nn.Conv2d:
    # Without BatchNorm, torch's default start is too faint to get through thirteen layers.
    layer = nn.Conv2d(channels, width, 3, padding=1)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer
