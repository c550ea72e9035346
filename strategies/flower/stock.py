"""What the wrappers of Flower's stock strategies share.

Flower does the arithmetic. Its sampling is unseeded and its sums follow the order of arrival, so
our loop chooses the clients, and Flower sees their sound replies in client order.
"""

import logging
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy

from fed_protocol import messages as m
from fed_protocol.operations import Train
from noisy_learning.arrays import Arrays, mean_of
from strategies.engine.base import RoundStrategy

Models = dict[m.Client, Arrays]
POSITION = "position"  # a metric, by which a strategy that selects says whom it selected


class StockStrategy(RoundStrategy):
    """One exchange a round. Make Flower's strategy anew in `combine`, from `carried` alone."""

    @abstractmethod
    def combine(self, start: Arrays, models: Models) -> Arrays:
        """Return the next model, given the round's first one and those trained from it."""

    def request(self, weights: Arrays) -> Train.Request:
        return Train.Request(weights)

    def train_round(self, weights: Arrays) -> Arrays:
        operation, request = self.operations[0], self.request(weights)
        if self.settings.secure_aggregation:  # to Flower, the mean is one client's model
            mean = self.round.mean(operation, request)
            replies = {self.round.present[0]: mean} if mean else {}
        else:
            replies = self.round.ask(type(operation)(), request)
        if not replies:
            return weights
        with _flower_silenced():
            combined = self.combine(weights, {c: reply.arrays for c, reply in replies.items()})
        # Flower returns counters as floats, and some weights as float64.
        return mean_of(combined, 1)

    def ask(self, flower: Strategy, models: Models) -> tuple[Arrays, MetricRecord]:
        """Have Flower aggregate `models`. Nothing else that a client sent reaches it."""
        replies = []
        for position, (client, model) in enumerate(models.items()):
            metrics = MetricRecord({"num-examples": client.size, POSITION: position})
            content = RecordDict({m.ARRAYS: m.to_record(model), m.METRICS: metrics})
            replies.append(Message(content, client.node_id, m.TRAIN))
        arrays, aggregated = flower.aggregate_train(self.round.progress.round, replies)
        assert arrays is not None
        assert aggregated is not None
        return m.from_record(arrays), aggregated


@contextmanager
def _flower_silenced() -> Iterator[None]:
    # Only in this thread: in a simulation, the others log for Flower's runtime.
    logger, thread = logging.getLogger("flwr"), threading.get_ident()

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.levelno >= logging.ERROR

    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)
