"""Handing each node its token over Flower's authenticated channel, again after every loss."""

import logging
import threading
import time
from dataclasses import dataclass

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.transport.stream.connection import SILENCE_SECONDS
from fed_protocol.transport.stream.server import StreamServer

POLL_SECONDS = 1.0
REPEAT_SECONDS = 90.0  # a node that dies after fetching its token takes that with it
LIFETIME_SECONDS = 10 * 365 * 86400.0  # the message stays open for the whole run

log = logging.getLogger("fedsift")


@dataclass
class _Request:
    message_id: str | None  # None once it is answered
    sent: float


class TokenIssuer:
    """Works on a thread of its own, so that training goes on while the SuperLink is down."""

    def __init__(self, flower: Grid, server: StreamServer) -> None:
        self.names: dict[int, str] = {}  # of the nodes that are online, as they were registered
        self.refusals: dict[int, str] = {}
        self._flower = flower
        self._server = server
        self._requests: dict[int, _Request] = {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_polling, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._ended.set()
        self._thread.join(POLL_SECONDS)

    def _keep_polling(self) -> None:
        while not self._ended.is_set():
            try:
                self._poll()
            except Exception as error:  # the streams that are open do not need Flower
                log.debug("Flower did not answer: %r", error)
            self._ended.wait(POLL_SECONDS)

    def _poll(self) -> None:
        self.names = {node.node_id: node.name for node in self._flower.get_nodes()}
        for node in self._requests.keys() - self.names.keys():  # offline, or revoked
            self._server.revoke(node)
            self.refusals.pop(node, None)
            del self._requests[node]
        connected = set(self._server.connected())
        for node in connected:
            self.refusals.pop(node, None)
        away = self.names.keys() - connected
        self._read_answers(away)
        if due := [node for node in away if self._is_due(node)]:
            self._send_tokens(due)

    def _is_due(self, node: int) -> bool:
        if node not in self._requests:
            return True
        sent, heard = self._requests[node].sent, self._server.last_heard(node)
        if heard > sent:
            return time.monotonic() - heard > SILENCE_SECONDS
        return time.monotonic() - sent > REPEAT_SECONDS

    def _send_tokens(self, nodes: list[int]) -> None:
        tokens = [ConfigRecord({m.TOKEN: self._server.admit(node)}) for node in nodes]
        requests = [
            Message(RecordDict({m.CONFIG: token}), node, m.STREAM, ttl=LIFETIME_SECONDS)
            for node, token in zip(nodes, tokens, strict=True)
        ]
        sent = time.monotonic()
        for node, message_id in zip(nodes, self._flower.push_messages(requests), strict=True):
            self._requests[node] = _Request(message_id, sent)

    def _read_answers(self, nodes: set[int]) -> None:
        open_ones = {
            request.message_id: node
            for node, request in self._requests.items()
            if node in nodes and request.message_id
        }
        for reply in self._flower.pull_messages(list(open_ones)) if open_ones else ():
            node = open_ones[reply.metadata.reply_to_message_id]
            self._requests[node].message_id = None
            if reply.has_error():
                self.refusals[node] = m.absence_reason(reply)
