"""Flower's `Grid`, over the streams that nodes have opened."""

import threading
import time
from collections.abc import Iterable

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.transport.direct import DirectGrid
from fed_protocol.transport.flower_private import NodeInfo
from fed_protocol.transport.stream.connection import SILENCE_SECONDS
from fed_protocol.transport.stream.server import StreamServer
from fedsift_base.events import log

WAIT_SECONDS, POLL_SECONDS = 0.2, 1.0  # for a reply; between looks at Flower's nodes
REPEAT_SECONDS = 90.0  # a node that dies after fetching its token takes that with it
LIFETIME_SECONDS = 10 * 365 * 86400.0  # the message stays open for the whole run


class StreamGrid(DirectGrid):
    """A node works on one push at a time: the next one cancels what it still owes.

    Each node gets its token over Flower's authenticated channel, again after every loss. That has
    a thread of its own, so that training goes on while the SuperLink is down.
    """

    def __init__(self, flower: Grid, server: StreamServer) -> None:
        super().__init__(flower.run)
        self._flower = flower
        self._server = server
        self._names: dict[int, str] = {}  # of the nodes that are online, as they were registered
        self._refusals: dict[int, str] = {}
        self._token_sent: dict[int, float] = {}  # when
        self._unanswered: dict[int, str] = {}  # the id of the message that holds its token
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_polling, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._ended.set()
        self._thread.join(POLL_SECONDS)
        self._server.close()

    def get_node_ids(self) -> list[int]:
        return self._server.connected()

    def get_nodes(self) -> list[NodeInfo]:
        names = self._names
        return [NodeInfo(node_id=n, name=names[n]) for n in self.get_node_ids() if n in names]

    def refusals(self) -> dict[str, str]:
        """Why nodes that are online have opened no stream, by their registered names."""
        names, refusals = self._names, self._refusals.copy()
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

    def _keep_polling(self) -> None:
        while not self._ended.is_set():
            try:
                self._poll()
            except Exception as error:  # the streams that are open do not need Flower
                log.debug("Flower did not answer: %r", error)
            self._ended.wait(POLL_SECONDS)

    def _poll(self) -> None:
        self._names = {node.node_id: node.name for node in self._flower.get_nodes()}
        for node in self._token_sent.keys() - self._names.keys():  # offline, or revoked
            self._server.revoke(node)
            self._unanswered.pop(node, None)
            del self._token_sent[node]
        away = self._names.keys() - self._server.connected()
        self._refusals = {node: why for node, why in self._refusals.items() if node in away}
        self._read_answers(away)
        if due := [node for node in away if self._is_due(node)]:
            self._send_tokens(due)

    def _is_due(self, node: int) -> bool:
        if node not in self._token_sent:
            return True
        sent, heard = self._token_sent[node], self._server.last_heard(node)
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
            self._token_sent[node], self._unanswered[node] = sent, message_id

    def _read_answers(self, nodes: set[int]) -> None:
        asked = {key: node for node, key in self._unanswered.items() if key and node in nodes}
        for reply in self._flower.pull_messages(list(asked)) if asked else ():
            node = asked[reply.metadata.reply_to_message_id]
            del self._unanswered[node]
            if reply.has_error():
                self._refusals[node] = m.absence_reason(reply)
