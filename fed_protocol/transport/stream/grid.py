"""Flower's `Grid`, over the streams that nodes have opened."""

from collections.abc import Iterable

from flwr.app import Message
from flwr.serverapp import Grid

from fed_protocol.transport.direct import DirectGrid
from fed_protocol.transport.flower_private import NodeInfo
from fed_protocol.transport.stream.server import StreamServer
from fed_protocol.transport.stream.tokens import TokenIssuer

WAIT_SECONDS = 0.2


class StreamGrid(DirectGrid):
    """A node works on one push at a time: the next one cancels what it still owes."""

    def __init__(self, flower: Grid, server: StreamServer) -> None:
        super().__init__(flower.run)
        self._server = server
        self._tokens = TokenIssuer(flower, server)

    def close(self) -> None:
        self._tokens.close()
        self._server.close()

    def get_node_ids(self) -> list[int]:
        return self._server.connected()

    def get_nodes(self) -> list[NodeInfo]:
        names = self._tokens.names
        connected = [node for node in self.get_node_ids() if node in names]
        return [NodeInfo(node_id=node, name=names[node]) for node in connected]

    def refusals(self) -> dict[str, str]:
        """Why nodes that are online have opened no stream, by their registered names."""
        names, refusals = self._tokens.names, self._tokens.refusals.copy()
        return {names[node]: reason for node, reason in refusals.items() if node in names}

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        requests = list(messages)
        for node in {request.metadata.dst_node_id for request in requests}:
            self._server.abandon(node)
        return super().push_messages(requests)

    def submit(self, message: Message) -> None:
        self._server.send(message)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return self._server.collect(list(message_ids), WAIT_SECONDS)
