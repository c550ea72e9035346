"""Multinomial logistic regression: one layer from the features to the classes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from noisy_learning.linear.features import spline_knots


class Linear(nn.Linear):
    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__(math.prod(shape), classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.flatten(1))


class SplineLinear(nn.Linear):
    """Its last inputs are max(0, feature - knot), for a few knots in each of the `columns`."""

    knots: Tensor
    knot_columns: Tensor

    def __init__(self, features: int, classes: int, columns: Sequence[int]) -> None:
        knots = spline_knots(features, columns)
        super().__init__(features + len(knots["knots"]), classes)
        for name, array in knots.items():
            self.register_buffer(name, torch.from_numpy(array))

    def forward(self, inputs: Tensor) -> Tensor:
        features = inputs.flatten(1)
        hinges = (features[:, self.knot_columns] - self.knots).relu()
        return super().forward(torch.cat([features, hinges], 1))
