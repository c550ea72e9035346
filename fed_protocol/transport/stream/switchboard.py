"""The server's end of the streams: it admits nodes by token, and matches replies to requests."""

import hmac
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import grpc
from flwr.app import Error, Message

from fed_protocol.messages import NODE_LOST, REPLY_ALLOWANCE
from fed_protocol.transport.stream import link as links
from fed_protocol.transport.stream.link import Link
from fed_protocol.transport.stream.wire import Parcel, WireError, encode
from fedsift_base.errors import RunError

MOST_STREAMS = 2048
GOODBYE_SECONDS = 2.0


@dataclass
class _Seat:
    token: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    is_admitted: bool = True
    link: Link | None = None  # the latest, open or not
    call: grpc.ServicerContext | None = None
    waiting: dict[str, tuple[Message, list[bytes]]] = field(default_factory=dict)
    largest_request: int = 0

    @property
    def is_lost(self) -> bool:
        # A broken link is not yet a loss: the node may dial again before it has been silent long.
        return not self.is_admitted or self.link is None or self.link.is_silent

    def hang_up(self) -> None:
        if self.link and self.call:
            self.link.close()
            self.call.cancel()


class Switchboard:
    def __init__(self, address: str, certificate: bytes, key: bytes) -> None:
        self._seats: dict[int, _Seat] = {}
        self._replies: dict[str, Message] = {}
        self._changed = threading.Condition()
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            links.METHOD: grpc.stream_stream_rpc_method_handler(self._serve)
        }
        self._server = grpc.server(
            ThreadPoolExecutor(MOST_STREAMS),
            [grpc.method_handlers_generic_handler(links.SERVICE, methods)],
            options=[*links.CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)],
            maximum_concurrent_rpcs=MOST_STREAMS,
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
            seat = self._seats.setdefault(node, _Seat())
            seat.is_admitted = True
            return seat.token

    def shut_out(self, node: int) -> None:
        with self._changed:
            self._seats[node].is_admitted = False
            self._seats[node].hang_up()
            self._changed.notify_all()

    def connected(self) -> list[int]:
        with self._changed:
            return [
                node
                for node, seat in self._seats.items()
                if seat.link and not seat.link.is_closed and not seat.is_lost
            ]

    def last_heard(self, node: int) -> float:
        link = self._seats[node].link
        return link.heard if link else float("-inf")

    def abandon(self, node: int) -> None:
        """Forget what `node` still owes, so that a late reply is dropped."""
        with self._changed:
            if node in self._seats:
                self._seats[node].waiting.clear()
            stale = [key for key, r in self._replies.items() if r.metadata.src_node_id == node]
            for key in stale:
                del self._replies[key]

    def send(self, request: Message) -> None:
        request_id = request.metadata.message_id
        parts = encode(request_id, request)
        with self._changed:
            seat = self._seats.setdefault(request.metadata.dst_node_id, _Seat(is_admitted=False))
            seat.waiting[request_id] = request, parts
            seat.largest_request = max(seat.largest_request, sum(map(len, parts)))
            if seat.link and not seat.link.is_closed:
                seat.link.send(parts)

    def collect(self, request_ids: list[str], seconds: float) -> list[Message]:
        """Return the replies that are in, after waiting at most `seconds` for the first."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._replies.keys() & request_ids, seconds):
                for seat in self._seats.values():
                    if seat.waiting and seat.is_lost:
                        self._give_up(seat, "lost its connection")
            return [self._replies.pop(key) for key in request_ids if key in self._replies]

    def close(self) -> None:
        with self._changed:
            for seat in self._seats.values():
                if seat.link:
                    seat.link.say_goodbye()
        deadline = time.monotonic() + GOODBYE_SECONDS
        while self.connected() and time.monotonic() < deadline:
            time.sleep(0.02)
        self._server.stop(0).wait()

    def _serve(self, frames: Iterator[bytes], call: grpc.ServicerContext) -> Iterator[bytes]:
        link = Link()
        with self._changed:
            if seat := self._seat_of(call):
                seat.hang_up()
                seat.link, seat.call = link, call
                for _, parts in seat.waiting.values():
                    link.send(parts)
        if seat is None:
            call.abort(grpc.StatusCode.UNAUTHENTICATED, "This token is not this node's.")
        if not call.add_callback(link.close):
            link.close()
        threading.Thread(target=self._listen, args=(seat, link, frames), daemon=True).start()
        return link.outgoing()

    def _seat_of(self, call: grpc.ServicerContext) -> _Seat | None:
        headers = {key: str(value) for key, value in call.invocation_metadata()}
        with suppress(KeyError, ValueError):
            seat = self._seats[int(headers[links.NODE_HEADER])]
            token = headers[links.TOKEN_HEADER].encode()
            if hmac.compare_digest(token, seat.token.encode()) and seat.is_admitted:
                return seat
        return None

    def _listen(self, seat: _Seat, link: Link, frames: Iterator[bytes]) -> None:
        try:
            for parcel in link.incoming(frames, lambda: seat.largest_request + REPLY_ALLOWANCE):
                self._deliver(seat, parcel)
        except WireError as fault:
            with self._changed:
                if seat.link is link:
                    self._give_up(seat, str(fault))
        except grpc.RpcError:
            pass
        finally:
            link.close()

    def _deliver(self, seat: _Seat, parcel: Parcel) -> None:
        with self._changed:
            if owed := seat.waiting.pop(parcel.request_id, None):
                self._replies[parcel.request_id] = Message(parcel.body, reply_to=owed[0])
                self._changed.notify_all()

    def _give_up(self, seat: _Seat, reason: str) -> None:
        for request_id, (request, _) in seat.waiting.items():
            self._replies[request_id] = Message(Error(NODE_LOST, reason), reply_to=request)
        seat.waiting.clear()
        seat.hang_up()
        self._changed.notify_all()
