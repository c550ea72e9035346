"""One end of one connection: parcels cut into frames, and a pulse while there is none to send.

The pulse is ours, not HTTP/2's: the proxy would answer those pings for a party that is gone.
"""

import queue
import time
from collections.abc import Callable, Iterable, Iterator

from fed_protocol.transport.stream.wire import Parcel, WireError, decode

SERVICE, METHOD = "fedsift.Stream", "Serve"
ROUTE = f"/{SERVICE}/{METHOD}"
NODE_HEADER, TOKEN_HEADER = "fedsift-node", "fedsift-token"

PULSE_SECONDS = 1.0
SILENCE_SECONDS = 7.0  # after which the other end counts as lost
PIECE_BYTES = 2**18  # a link of 1 Mbit/s carries one well within that time
CHANNEL_OPTIONS = (("grpc.max_receive_message_length", PIECE_BYTES + 1),)

# A frame's first byte
PULSE, PIECE, LAST_PIECE, GOODBYE = b"p", b"m", b"l", b"g"


class Link:
    def __init__(self) -> None:
        self.heard = time.monotonic()
        self.is_answered = False
        self.is_closed = False
        self.got_goodbye = False
        self._outbox: queue.SimpleQueue[list[bytes] | bytes | None] = queue.SimpleQueue()

    @property
    def is_silent(self) -> bool:
        return time.monotonic() - self.heard > SILENCE_SECONDS

    def send(self, parts: list[bytes]) -> None:
        self._outbox.put(parts)

    def say_goodbye(self) -> None:
        self._outbox.put(GOODBYE)

    def close(self) -> None:
        self.is_closed = True
        self._outbox.put(None)

    def outgoing(self) -> Iterator[bytes]:
        yield PULSE
        while not self.is_closed:
            try:
                item = self._outbox.get(timeout=PULSE_SECONDS)
            except queue.Empty:
                item = PULSE
            if isinstance(item, list):
                yield from _pieces(item)
            elif item is not None:
                yield item

    def incoming(self, frames: Iterable[bytes], limit: Callable[[], float]) -> Iterator[Parcel]:
        """Yield whole parcels. One that outgrows `limit` is given up before it is in memory."""
        pieces: list[memoryview] = []
        size = 0
        for frame in frames:
            self.heard, self.is_answered = time.monotonic(), True
            kind = frame[:1]
            if kind == GOODBYE:
                self.got_goodbye = True
                return
            if kind == PULSE:
                continue
            if kind not in (PIECE, LAST_PIECE) or (kind == PIECE and len(frame) <= PIECE_BYTES):
                raise WireError("sent an unreadable message")
            pieces.append(memoryview(frame)[1:])
            size += len(frame) - 1
            if size > limit():
                raise WireError("sent an oversized reply")
            if kind == LAST_PIECE:
                whole = pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))
                pieces, size = [], 0
                yield decode(whole)


def _pieces(parts: list[bytes]) -> Iterator[bytes]:
    gathered: list[memoryview] = []
    room = PIECE_BYTES
    for part in parts:
        rest = memoryview(part)
        while len(rest) > room:
            yield b"".join([PIECE, *gathered, rest[:room]])
            gathered, rest, room = [], rest[room:], PIECE_BYTES
        gathered.append(rest)
        room -= len(rest)
    yield b"".join([LAST_PIECE, *gathered])
