"""What the grids that bypass Flower's queues have in common."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Self

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fed_protocol.transport.exchange import exchange
from fed_protocol.transport.flower_private import Run, set_message_id


class DirectGrid(Grid):
    """A subclass's `pull_messages` must wait a little when nothing is ready."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._counter = itertools.count()

    @abstractmethod
    def submit(self, message: Message) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        message_ids = []
        for message in messages:
            message_ids.append(str(next(self._counter)))
            set_message_id(message, message_ids[-1])
            self.submit(message)
        return message_ids

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        pairs = exchange(self, list(messages), math.inf if timeout is None else timeout)
        return [reply for _, reply in pairs if reply is not None]
