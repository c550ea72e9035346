"""One end of one connection: envelopes cut into frames, and a heartbeat while it is idle.

The heartbeat is ours, not HTTP/2's: the proxy would answer those pings for a party that is gone.
"""

import queue
import time
from collections.abc import Callable, Iterable, Iterator

from fed_protocol.transport.stream.wire import Envelope, WireError, decode

SERVICE, METHOD = "fedsift.Stream", "Serve"
ROUTE = f"/{SERVICE}/{METHOD}"
NODE_HEADER, TOKEN_HEADER = "fedsift-node", "fedsift-token"

HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 7.0  # after which the other end counts as lost
FRAGMENT_BYTES = 2**18  # a connection of 1 Mbit/s carries one well within that time
CHANNEL_OPTIONS = (("grpc.max_receive_message_length", FRAGMENT_BYTES + 1),)

# A frame's first byte
HEARTBEAT, FRAGMENT, LAST_FRAGMENT, GOODBYE = b"p", b"m", b"l", b"g"


class Connection:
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
        yield HEARTBEAT
        while not self.is_closed:
            try:
                item = self._outbox.get(timeout=HEARTBEAT_SECONDS)
            except queue.Empty:
                item = HEARTBEAT
            if isinstance(item, list):
                yield from _fragments(item)
            elif item is not None:
                yield item

    def incoming(self, frames: Iterable[bytes], limit: Callable[[], float]) -> Iterator[Envelope]:
        """Yield whole envelopes. One that outgrows `limit` is given up before it is in memory."""
        fragments: list[memoryview] = []
        size = 0
        for frame in frames:
            self.heard, self.is_answered = time.monotonic(), True
            kind = frame[:1]
            if kind == GOODBYE:
                self.got_goodbye = True
                return
            if kind == HEARTBEAT:
                continue
            is_full = kind == FRAGMENT and len(frame) > FRAGMENT_BYTES
            if not (is_full or kind == LAST_FRAGMENT):
                raise WireError("sent an unreadable message")
            fragments.append(memoryview(frame)[1:])
            size += len(frame) - 1
            if size > limit():
                raise WireError("sent an oversized reply")
            if kind == LAST_FRAGMENT:
                whole = fragments[0] if len(fragments) == 1 else memoryview(b"".join(fragments))
                fragments, size = [], 0
                yield decode(whole)


def _fragments(parts: list[bytes]) -> Iterator[bytes]:
    gathered: list[memoryview] = []
    room = FRAGMENT_BYTES
    for part in parts:
        rest = memoryview(part)
        while len(rest) > room:
            yield b"".join([FRAGMENT, *gathered, rest[:room]])
            gathered, rest, room = [], rest[room:], FRAGMENT_BYTES
        gathered.append(rest)
        room -= len(rest)
    yield b"".join([LAST_FRAGMENT, *gathered])
