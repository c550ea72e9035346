"""The chunked plan without arithmetic at the server: a step's last client, the host, updates.

From "A Novel Neural Network-Based Federated Learning System for Imbalanced and Non-IID Data".
"""

import logging
from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid

from fed_protocol import messages as m
from strategies.engine.base import Aggregate
from strategies.engine.round import Round
from strategies.fedsgd.planner import Chunk
from strategies.fedsgd.stepwise import StepStrategy, chunk_config

log = logging.getLogger("fedsift")


class SemiCentralized(StepStrategy):
    def summary(self) -> None:
        log.info(
            "semi-centralized: up to %d clients hand on a running gradient, which they can see, "
            "and the last takes the step.",
            self.settings.window,
        )

    def most_at_once(self) -> int | None:
        return 1

    def begin_round(self, this_round: Round) -> None:
        super().begin_round(this_round)
        self._ahead: list[Chunk] = []

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        if not self._ahead:
            self._ahead = self.next_step()
            self._added: list[Chunk] = []
            self._running: dict[str, ArrayRecord] = {}
            self._loss = 0.0
        if not self._ahead:
            return []
        chunk = self._ahead[0]
        records = {m.ARRAYS: arrays, **self._running}
        values = chunk_config(chunk) | {m.RUNNING_COUNT: self._count(), m.RUNNING_LOSS: self._loss}
        if len(self._ahead) == 1:
            records[m.CARRIED] = m.to_record(self.carried)
            values[m.STEP_AT] = self.step_at()
        return [self.round.request(self.by_name[chunk.client], m.HANDOFF, records, values)]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        chunk, reply = self._ahead.pop(0), next(iter(replies), None)
        if reply is None:
            if not self._ahead:  # the host is gone, and the step with it
                self.put_back(self._added)
            return None, None
        self._added.append(chunk)
        self._loss = m.read_values(reply, m.METRICS)[m.LOSS]
        if self._ahead:
            self._running = {m.SLOPE: reply.content.array_records[m.SLOPE]}
            return None, None
        self.carried = m.read_arrays(reply, m.CARRIED)
        self.round.count(self._count(), self._loss)
        return reply.content.array_records[m.ARRAYS], None

    def _count(self) -> int:
        return sum(chunk.size for chunk in self._added)
