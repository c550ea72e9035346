"""Cycle learning: the model goes from client to client, relayed by the server."""

from fed_protocol.operations import Train
from noisy_learning.arrays import Arrays
from strategies.engine.base import RoundStrategy, Traffic
from strategies.engine.round import Round


class Cycle(RoundStrategy):
    description = "the model visits one client after another."

    def train_round(self, weights: Arrays) -> Arrays:
        for client in self.round.clients:
            if replies := self.round.ask(Train(), {client: Train.Request(weights)}):
                weights = replies[client].arrays
        return weights

    def most_at_once(self) -> int | None:
        return 1

    def traffic(self, coming: Round, weights: Arrays) -> Traffic:
        visits = len(coming.clients)
        return Traffic(visits, visits, super().traffic(coming, weights).bytes)
