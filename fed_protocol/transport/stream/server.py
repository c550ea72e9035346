"""The server's end of the streams: it admits nodes by token, and matches replies to requests."""

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from hmac import compare_digest

import grpc
from flwr.app import Error, Message

from fed_protocol.messages import NODE_LOST
from fed_protocol.transport.limits import max_reply_bytes
from fed_protocol.transport.stream import connection as framing
from fed_protocol.transport.stream.connection import Connection
from fed_protocol.transport.stream.wire import Envelope, WireError, encode
from fedsift_base.errors import RunError

MAX_STREAMS = 2048
GOODBYE_SECONDS = 2.0


@dataclass
class _Session:
    token: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    is_admitted: bool = False
    connection: Connection | None = None  # the latest, open or not
    call: grpc.ServicerContext | None = None
    waiting: dict[str, tuple[Message, list[bytes]]] = field(default_factory=dict)
    # The largest so far, since the reply to an abandoned request may still be on its way.
    reply_limit: int = 0

    @property
    def is_lost(self) -> bool:
        # A broken connection is not yet a loss, since the node may dial again in time.
        return not self.is_admitted or self.connection is None or self.connection.is_silent

    def disconnect(self) -> None:
        if self.connection and self.call:
            self.connection.close()
            self.call.cancel()


class StreamServer:
    def __init__(self, address: str, certificate: bytes, key: bytes) -> None:
        self._sessions = defaultdict[int, _Session](_Session)
        self._replies: dict[str, Message] = {}
        self._changed = threading.Condition()
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            framing.METHOD: grpc.stream_stream_rpc_method_handler(self._serve)
        }
        self._server = grpc.server(
            ThreadPoolExecutor(MAX_STREAMS),
            [grpc.method_handlers_generic_handler(framing.SERVICE, methods)],
            options=[*framing.CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)],
            maximum_concurrent_rpcs=MAX_STREAMS,
        )
        credentials = grpc.ssl_server_credentials([(key, certificate)])
        try:
            self.port: int = self._server.add_secure_port(address, credentials)
        except RuntimeError as error:
            raise RunError(f"Cannot listen on {address}. Is another run still going?") from error
        self._server.start()

    def admit(self, node: int) -> str:
        """Return the token with which `node`, and no other, may dial during this run."""
        with self._changed:
            self._sessions[node].is_admitted = True
            return self._sessions[node].token

    def revoke(self, node: int) -> None:
        with self._changed:
            self._sessions[node].is_admitted = False
            self._sessions[node].disconnect()
            self._changed.notify_all()

    def connected(self) -> list[int]:
        with self._changed:
            return [
                node
                for node, session in self._sessions.items()
                if session.connection and not session.connection.is_closed and not session.is_lost
            ]

    def last_heard(self, node: int) -> float:
        connection = self._sessions[node].connection
        return connection.heard if connection else float("-inf")

    def abandon(self, node: int) -> None:
        """Forget what `node` still owes, so that a late reply is dropped."""
        with self._changed:
            self._sessions[node].waiting.clear()
            replies = self._replies.items()
            self._replies = {k: r for k, r in replies if r.metadata.src_node_id != node}

    def send(self, request: Message) -> None:
        request_id = request.metadata.message_id
        parts = encode(request_id, request)
        with self._changed:
            session = self._sessions[request.metadata.dst_node_id]
            session.waiting[request_id] = request, parts
            session.reply_limit = max(session.reply_limit, max_reply_bytes(request))
            if session.connection and not session.connection.is_closed:
                session.connection.send(parts)

    def collect(self, request_ids: list[str], seconds: float) -> list[Message]:
        """Return the replies that are in, after waiting at most `seconds` for the first."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._replies.keys() & request_ids, seconds):
                for session in self._sessions.values():
                    if session.waiting and session.is_lost:
                        self._give_up(session, "lost its connection")
            return [self._replies.pop(key) for key in request_ids if key in self._replies]

    def close(self) -> None:
        with self._changed:
            for session in self._sessions.values():
                if session.connection:
                    session.connection.say_goodbye()
        deadline = time.monotonic() + GOODBYE_SECONDS
        while self.connected() and time.monotonic() < deadline:
            time.sleep(0.02)
        self._server.stop(0).wait()

    def _serve(self, frames: Iterator[bytes], call: grpc.ServicerContext) -> Iterator[bytes]:
        connection = Connection()
        with self._changed:
            if session := self._session_of(call):
                session.disconnect()
                session.connection, session.call = connection, call
                for _, parts in session.waiting.values():
                    connection.send(parts)
        if session is None:
            call.abort(grpc.StatusCode.UNAUTHENTICATED, "This token is not this node's.")
        if not call.add_callback(connection.close):
            connection.close()
        arguments = session, connection, frames
        threading.Thread(target=self._listen, args=arguments, daemon=True).start()
        return connection.outgoing()

    def _session_of(self, call: grpc.ServicerContext) -> _Session | None:
        headers = {key: str(value) for key, value in call.invocation_metadata()}
        with suppress(KeyError, ValueError):
            session = self._sessions.get(int(headers[framing.NODE_HEADER]))
            token = headers[framing.TOKEN_HEADER].encode()
            if session and session.is_admitted and compare_digest(token, session.token.encode()):
                return session
        return None

    def _listen(self, session: _Session, connection: Connection, frames: Iterator[bytes]) -> None:
        try:
            for envelope in connection.incoming(frames, lambda: session.reply_limit):
                self._deliver(session, envelope)
        except WireError as fault:
            with self._changed:
                if session.connection is connection:
                    self._give_up(session, str(fault))
        except grpc.RpcError:
            pass
        finally:
            connection.close()

    def _deliver(self, session: _Session, envelope: Envelope) -> None:
        with self._changed:
            if owed := session.waiting.pop(envelope.request_id, None):
                self._replies[envelope.request_id] = Message(envelope.body, reply_to=owed[0])
                self._changed.notify_all()

    def _give_up(self, session: _Session, reason: str) -> None:
        for request_id, (request, _) in session.waiting.items():
            self._replies[request_id] = Message(Error(NODE_LOST, reason), reply_to=request)
        session.waiting.clear()
        session.disconnect()
        self._changed.notify_all()
