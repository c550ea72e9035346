"""A perceptron with two hidden layers."""

import math

from torch import nn

WIDTH = 200


class MLP(nn.Sequential):
    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__(
            nn.Flatten(),
            nn.Linear(math.prod(shape), WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, classes),
        )
