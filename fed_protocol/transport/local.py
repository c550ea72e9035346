"""The `local` grid: direct calls to a ClientApp on this machine."""

from collections.abc import Iterable, Sequence

from flwr.app import Context, Message, RecordDict

from fed_protocol.transport.direct import DirectGrid
from fed_protocol.transport.flower_private import Run, ensure_identity
from fed_protocol.transport.workers import Runner

FIRST_NODE_ID = 2  # 1 is the server's
NodeConfig = dict[str, bool | float | int | str]


class LocalGrid(DirectGrid):
    """Messages wait until their replies are pulled, so few replies are ever held at once."""

    def __init__(self, runner: Runner, node_configs: Sequence[NodeConfig]) -> None:
        super().__init__(Run.create_empty(ensure_identity()))
        self._runner = runner
        self._contexts = {
            node_id: Context(self._run.run_id, node_id, config, RecordDict(), {})
            for node_id, config in enumerate(node_configs, FIRST_NODE_ID)
        }

    def close(self) -> None:
        self._runner.close()

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def submit(self, message: Message) -> None:
        self._runner.submit(message, self._contexts[message.metadata.dst_node_id])

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies = (self._runner.collect(message_id) for message_id in message_ids)
        return [reply for reply in replies if reply is not None]
