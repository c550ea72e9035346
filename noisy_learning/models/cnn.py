"""FedNoisy's small CNN: 44,426 parameters on MNIST, and 62,006 on 32 x 32 colour images."""

from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d, pad

from noisy_learning.models import SMALLEST_FOR_CNN

SPARE = 2


class CNN(nn.Module):
    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        channels, *sides = shape
        # Padding lets images through that are too small for two unpadded stages.
        padding = [max(0, SMALLEST_FOR_CNN - side + 1) // 2 for side in sides]
        padded = (side + 2 * each for side, each in zip(sides, padding, strict=True))
        height, width = (((side - 4) // 2 - 4) // 2 for side in padded)
        self.conv1 = nn.Conv2d(channels, 6, 5, padding=(padding[0], padding[1]))
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.fc1 = nn.Linear(16 * height * width, 120)
        self.fc2 = nn.Linear(120, 84)
        self.fc3 = nn.Linear(84, classes)

    def forward(self, inputs: Tensor) -> Tensor:
        assert self.conv1.bias is not None
        # Two empty channels fill a CPU's vector of eight floats, which is faster than six alone.
        weight = pad(self.conv1.weight, (0, 0, 0, 0, 0, 0, 0, SPARE))
        first = weight, pad(self.conv1.bias, (0, SPARE))
        second = pad(self.conv2.weight, (0, 0, 0, 0, 0, SPARE)), self.conv2.bias
        # Pooling before ReLU gives the same result from a quarter of the values.
        hidden = max_pool2d(conv2d(inputs, *first, padding=self.conv1.padding), 2).relu()
        hidden = max_pool2d(conv2d(hidden, *second), 2).relu()
        logits: Tensor = self.fc3(self.fc2(self.fc1(hidden.flatten(1)).relu()).relu())
        return logits
