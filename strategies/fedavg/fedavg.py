"""Federated averaging: every client trains the same model, and the results are averaged."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid

from fed_protocol import messages as m
from noisy_learning.arrays import PARAMETERS, Arrays, add_weighted, mean_of
from strategies.engine.base import Aggregate, RoundStrategy
from strategies.engine.round import Round

log = logging.getLogger("fedsift")


class WeightedFedAvg(RoundStrategy):
    def summary(self) -> None:
        log.info("weighted-fedavg: the clients' models are averaged by sample count.")

    def refusal(self, clients: int) -> str | None:
        return None

    def weight(self, client: m.Client) -> float:
        return client.size

    def begin_round(self, this_round: Round) -> None:
        super().begin_round(this_round)
        # The largest go first, so that no worker is left with a long job at the end.
        self._waiting = sorted(this_round.clients, key=lambda client: -client.size)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        clients, self._waiting = self._waiting, []
        return [self.round.request(client, m.TRAIN, {m.ARRAYS: arrays}) for client in clients]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        models: Iterable[tuple[str, Arrays]] = self._models(replies)
        weights = {client.name: self.weight(client) for client in self.round.clients}
        if self.method.overrides("weigh"):
            models = list(models)
            weights = self._reweigh(weights, dict(models))
        total: Arrays = {}
        weight_sum = 0.0
        for name, model in models:
            add_weighted(total, model, np.float64(weights[name]))
            weight_sum += weights[name]
        return (m.to_record(mean_of(total, weight_sum)) if weight_sum else None), None

    def _models(self, replies: Iterable[Message]) -> Iterator[tuple[str, Arrays]]:
        for reply in replies:
            yield self.round.sender(reply).name, m.read_arrays(reply)

    def _reweigh(self, weights: dict[str, float], models: dict[str, Arrays]) -> dict[str, float]:
        if not models:
            return weights
        cuts = np.cumsum(self.tensor_sizes)[:-1]
        tensors = {name: np.split(model[PARAMETERS], cuts) for name, model in models.items()}
        present = {name: weights[name] for name in models}
        return dict(self.method.weigh(present, tensors, self.round.memory, self.round.progress))


class PlainFedAvg(WeightedFedAvg):
    def summary(self) -> None:
        log.info(
            "fedavg: the plain mean of the clients' models. Flower's FedAvg weights them by "
            "sample count: that is weighted-fedavg here."
        )

    def weight(self, client: m.Client) -> float:
        return 1.0
