"""Multinomial logistic regression: one layer from the features to the classes."""

import math

from torch import Tensor, nn


class Linear(nn.Linear):
    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__(math.prod(shape), classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.flatten(1))
