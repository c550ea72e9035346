"""Send messages over any grid, and take the replies in a fixed order."""

import time
from collections.abc import Iterator, Sequence

from flwr.app import Message
from flwr.serverapp import Grid

SHORTEST_POLL, LONGEST_POLL = 0.002, 0.1
POLL_SHARE = 0.01  # of the time waited so far


def exchange(
    grid: Grid, messages: Sequence[Message], timeout: float
) -> Iterator[tuple[Message, Message | None]]:
    """Yield each message with its reply, or with None if that is late.

    Replies come one at a time and in the messages' order, so that they can be folded as they
    arrive and still give the same bits. The clock restarts at each reply, as clients may be
    queueing for a few workers.
    """
    message_ids = list(grid.push_messages(messages))
    since = time.monotonic()
    for message, message_id in zip(messages, message_ids, strict=True):
        reply = None
        # Flower gives no id to a message for a node that has just been revoked.
        while message_id and (reply := next(iter(grid.pull_messages([message_id])), None)) is None:
            waited = time.monotonic() - since
            if waited >= timeout:
                break
            time.sleep(min(max(waited * POLL_SHARE, SHORTEST_POLL), LONGEST_POLL))
        yield message, reply
        if reply is not None:
            since = time.monotonic()
