"""Cycle learning: the model goes from client to client, relayed by the server."""

import logging
from collections import deque
from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid

from fed_protocol import messages as m
from strategies.engine.base import Aggregate, RoundStrategy
from strategies.engine.round import Round

log = logging.getLogger("fedsift")


class Cycle(RoundStrategy):
    def summary(self) -> None:
        log.info("cycle: the model visits one client after another.")

    def most_at_once(self) -> int | None:
        return 1

    def begin_round(self, this_round: Round) -> None:
        super().begin_round(this_round)
        self._waiting = deque(this_round.clients)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        if not self._waiting:
            return []
        return [self.round.request(self._waiting.popleft(), m.TRAIN, {m.ARRAYS: arrays})]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        models = [reply.content.array_records[m.ARRAYS] for reply in replies]
        return (models[0] if models else None), None
