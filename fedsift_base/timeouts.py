"""An end to downloads that have stalled."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

SILENT_SECONDS = 60.0


@contextmanager
def giving_up_on_silence() -> Iterator[None]:
    """torch's downloaders take no timeout, and would wait for ever on a stalled connection."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(SILENT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
