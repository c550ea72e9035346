"""What the wrappers of Flower's stock strategies share.

Flower does the arithmetic. Its sampling is unseeded and its sums follow the order of arrival, so
our loop chooses the clients, and Flower sees their sound replies in client order.
"""

import logging
import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fed_protocol import messages as m
from noisy_learning.arrays import Arrays, mean_of
from strategies.engine.base import Aggregate, RoundStrategy
from strategies.engine.round import Round

Models = dict[m.Client, Arrays]
POSITION = "position"  # a metric, by which a strategy that selects says whom it selected


class StockStrategy(RoundStrategy):
    """One exchange a round. Make Flower's strategy anew in `combine`, from `carried` alone."""

    @abstractmethod
    def combine(self, start: Arrays, models: Models) -> Arrays:
        """Return the next model, given the round's first one and those trained from it."""

    def client_config(self) -> Mapping[str, float]:
        return {}

    def begin_round(self, this_round: Round) -> None:
        super().begin_round(this_round)
        self._start: ArrayRecord | None = None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        if self._start is not None:
            return []
        self._start = arrays
        return [
            self.round.request(client, m.TRAIN, {m.ARRAYS: arrays}, self.client_config())
            for client in sorted(self.round.clients, key=lambda client: -client.size)
        ]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        arrived = {self.round.sender(reply): m.read_arrays(reply) for reply in replies}
        if self._start is None or not arrived:
            return None, None
        models = {client: arrived[client] for client in self.round.clients if client in arrived}
        with _flower_silenced():
            combined = self.combine(m.from_record(self._start), models)
        # Flower returns counters as floats, and some weights as float64.
        return m.to_record(mean_of(combined, 1)), None

    def ask(self, flower: Strategy, models: Models) -> tuple[Arrays, MetricRecord]:
        """Have Flower aggregate `models`. Nothing else that a client sent reaches it."""
        replies = []
        for position, (client, model) in enumerate(models.items()):
            metrics = MetricRecord({m.EXAMPLES: client.size, POSITION: position})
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
