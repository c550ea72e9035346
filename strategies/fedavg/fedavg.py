"""Federated averaging: every client trains the same model, and the results are averaged."""

import numpy as np

from fed_protocol.messages import Client
from fed_protocol.operations import Train
from noisy_learning.arrays import PARAMETERS, Arrays, weighted_mean
from strategies.engine.base import RoundStrategy


class WeightedFedAvg(RoundStrategy):
    description = "the clients' models are averaged by sample count."
    operations = (Train(summed=True),)

    def refusal(self, clients: int) -> str | None:
        return None

    def weight(self, client: Client) -> np.float64:
        return np.float64(client.size)

    def train_round(self, weights: Arrays) -> Arrays:
        if self.method.overrides("weigh"):
            return self._weighed_by_method(weights)
        mean = self.round.mean(self.operations[0], Train.Request(weights), self.weight)
        return mean.arrays if mean else weights

    def _weighed_by_method(self, weights: Arrays) -> Arrays:
        replies = self.round.ask(Train(), Train.Request(weights))
        if not replies:
            return weights
        clients = sorted(replies, key=lambda client: -client.size)  # as `mean` adds them
        cuts = np.cumsum(self.tensor_sizes)[:-1]
        tensors = {c.name: np.split(replies[c].arrays[PARAMETERS], cuts) for c in clients}
        given = {client.name: float(self.weight(client)) for client in clients}
        shares = self.method.weigh(given, tensors, self.round.memory, self.round.progress)
        models, factors = [replies[c].arrays for c in clients], [shares[c.name] for c in clients]
        return weighted_mean(models, factors) if sum(factors) else weights


class PlainFedAvg(WeightedFedAvg):
    description = (
        "the plain mean of the clients' models. Flower's FedAvg weights them by sample count: "
        "that is weighted-fedavg here."
    )

    def weight(self, client: Client) -> np.float64:
        return np.float64(1)
