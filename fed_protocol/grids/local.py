"""The `local` grid: direct calls to a ClientApp on this machine."""

import itertools
import time
from collections.abc import Iterable, Sequence
from typing import Self

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid

from fed_protocol.grids.flower_private import Run, ensure_identity, set_message_id
from fed_protocol.grids.workers import Runner

FIRST_NODE_ID = 2  # 1 is the server's
NodeConfig = dict[str, bool | float | int | str]


class LocalGrid(Grid):
    """Messages wait until their replies are pulled, so few replies are ever held at once."""

    def __init__(self, runner: Runner, node_configs: Sequence[NodeConfig]) -> None:
        self._runner = runner
        self._run = Run.create_empty(ensure_identity())
        self._contexts = {
            node_id: Context(self._run.run_id, node_id, config, RecordDict(), {})
            for node_id, config in enumerate(node_configs, FIRST_NODE_ID)
        }
        self._counter = itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._runner.close()

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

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
            self._runner.submit(message, self._contexts[message.metadata.dst_node_id])
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies = (self._runner.collect(message_id) for message_id in message_ids)
        return [reply for reply in replies if reply is not None]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        start = time.monotonic()
        replies: list[Message] = []
        for message_id in self.push_messages(messages):
            while not (found := self.pull_messages([message_id])):
                if timeout is not None and time.monotonic() - start > timeout:
                    break
            replies += found
        return replies
