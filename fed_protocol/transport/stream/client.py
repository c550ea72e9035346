"""The client's end of the stream: it dials out, dials again after a break, and answers."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import grpc
from flwr.app import Message, RecordDict

from fed_protocol.transport.flower_private import set_message_id
from fed_protocol.transport.stream import connection as framing
from fed_protocol.transport.stream.connection import Connection
from fed_protocol.transport.stream.notices import ErrorSent, notify, notify_of_round
from fed_protocol.transport.stream.wire import Envelope, WireError, encode

REDIAL_SECONDS = 0.5
GIVE_UP_SECONDS = 30.0  # then the node goes back to Flower, to be sent its token again
OPTIONS = (
    *framing.CHANNEL_OPTIONS,
    ("grpc.use_local_subchannel_pool", 1),  # a new dial must not inherit the last one's back-off
    ("grpc.service_config_disable_resolution", 1),
)


class StreamClient:
    def __init__(self, address: str, authority: bytes, node: int, token: str) -> None:
        self._address = address
        self._credentials = grpc.ssl_channel_credentials(authority)
        self._node = node
        self._headers = (framing.NODE_HEADER, str(node)), (framing.TOKEN_HEADER, token)
        self._inbox: queue.SimpleQueue[tuple[Connection, Envelope] | str] = queue.SimpleQueue()

    def serve(self, answer: Callable[[Message], Message]) -> str:
        """Answer requests on this thread. Return why the stream ended, or "" if the run did."""
        threading.Thread(target=self._keep_dialling, daemon=True).start()
        last_id, last_group, last_reply = None, None, list[bytes]()
        while not isinstance(item := self._inbox.get(), str):
            connection, (request_id, message_type, group_id, body) = item
            if connection.is_closed or not isinstance(body, RecordDict):
                continue  # if the server still wants it, it asks again on the next connection
            if request_id != last_id:  # a repeated request is not worked out twice
                request = Message(body, self._node, message_type, group_id=group_id)
                set_message_id(request, request_id)
                if group_id != last_group:
                    notify_of_round(group_id)
                reply = answer(request)
                if reply.has_error():
                    notify(ErrorSent(reason=reply.error.reason))
                last_id, last_group, last_reply = request_id, group_id, encode(request_id, reply)
            connection.send(last_reply)
        return item

    def _keep_dialling(self) -> None:
        ending, heard = "could not keep the stream open", time.monotonic()
        try:
            while time.monotonic() - heard < GIVE_UP_SECONDS:
                connection = Connection()
                status = self._dial(connection)
                if connection.got_goodbye or status == grpc.StatusCode.UNAUTHENTICATED:
                    ending = "" if connection.got_goodbye else "had its token refused"
                    break
                heard = connection.heard if connection.is_answered else heard
                time.sleep(REDIAL_SECONDS)
        finally:
            self._inbox.put(ending)

    def _dial(self, connection: Connection) -> grpc.StatusCode:
        with grpc.secure_channel(self._address, self._credentials, OPTIONS) as channel:
            method: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(
                framing.ROUTE
            )
            call = method(connection.outgoing(), metadata=self._headers)
            listener = threading.Thread(target=self._listen, args=(connection, call), daemon=True)
            listener.start()
            while listener.is_alive() and not connection.is_silent:
                listener.join(framing.HEARTBEAT_SECONDS)
            call.cancel()
            connection.close()
            listener.join()
            return call.code()

    def _listen(self, connection: Connection, frames: Iterator[bytes]) -> None:
        with suppress(grpc.RpcError, WireError):
            for envelope in connection.incoming(frames, lambda: math.inf):
                self._inbox.put((connection, envelope))
