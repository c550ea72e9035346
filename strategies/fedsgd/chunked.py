"""The chunked mini-batch protocol: each step pools the gradients of a few clients' chunks.

From "A Novel Neural Network-Based Federated Learning System for Imbalanced and Non-IID Data".
"""

import logging
from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid

from fed_protocol import messages as m
from noisy_learning.arrays import Arrays, add_weighted, mean_of
from strategies.engine.base import Aggregate
from strategies.fedsgd.stepwise import StepStrategy, chunk_config

log = logging.getLogger("fedsift")


class Chunked(StepStrategy):
    def summary(self) -> None:
        log.info(
            "chunked: each step pools the gradients of up to %d clients, in %s order.",
            self.settings.window,
            self.settings.order,
        )

    def most_at_once(self) -> int | None:
        return self.settings.window

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._arrays = arrays
        self._chunks = {chunk.client: chunk for chunk in self.next_step()}
        return [
            self.round.request(
                self.by_name[name], m.GRADIENT, {m.ARRAYS: arrays}, chunk_config(chunk)
            )
            for name, chunk in self._chunks.items()
        ]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        total: Arrays = {}
        count = 0
        for reply in replies:
            size = self._chunks[self.round.sender(reply).name].size
            add_weighted(total, m.read_arrays(reply, m.SLOPE), size)
            count += size
            self.round.count(size, m.read_values(reply, m.METRICS)[m.LOSS])
        if not count:
            return None, None
        weights, mean = m.from_record(self._arrays), mean_of(total, count)
        return m.to_record(self.update.step(weights, mean, self.carried, self.step_at())), None
