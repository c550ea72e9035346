"""Flower's FedMedian: each weight is the median of the clients' values.

From "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates".
"""

from flwr.serverapp import strategy as flower

from noisy_learning.arrays import Arrays
from strategies.flower.stock import Models, StockStrategy


class FedMedian(StockStrategy):
    description = "each weight is the clients' median, whatever their sample counts."

    def combine(self, start: Arrays, models: Models) -> Arrays:
        return self.ask(flower.FedMedian(), models)[0]
