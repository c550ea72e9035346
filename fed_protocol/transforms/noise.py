"""Gaussian noise on sums of sensitivity 1. Under secure aggregation the clients share it."""

import math

import numpy as np

from fed_protocol.transforms.base import Payload, Sender, Transform
from noisy_learning.privacy.noise import gaussian


def shares(group: int) -> int:
    """A client knows its own noise, so that of the others must be enough. 0 is no group."""
    return max(group - 1, 1)


def summed_deviation(multiplier: float, clients: int, *, masked: bool) -> float:
    """The deviation of the noise in the sum of that many replies."""
    return multiplier * math.sqrt(clients / shares(clients if masked else 0))


class Noise(Transform):
    def applies(self) -> bool:
        return bool(self.exchange.job.settings.epsilon) and self.exchange.operation.noised

    def at_client(self, payload: Payload, sender: Sender) -> Payload:
        """A repeat for a smaller group keeps its noise and adds more, so it costs no budget."""
        terms = self.exchange.terms
        multiplier = terms.release(self.exchange.operation.name).noise_multiplier
        variance = max(multiplier**2 / shares(len(terms.group)), payload.variance)
        deviation = math.sqrt(variance - payload.variance)
        arrays = {
            field: {
                name: np.asarray(array + gaussian(array.shape, deviation), array.dtype)
                for name, array in each.items()
            }
            for field, each in payload.arrays.items()
        }
        return Payload(arrays, variance=variance)
