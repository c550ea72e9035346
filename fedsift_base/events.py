"""What happens in a run, as typed values. Programs subscribe to them; people read their text."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

LINE_PREFIX = "[fedsift event] "

log = logging.getLogger("fedsift")


class Event(BaseModel):
    """`str` gives the line for people, which `emit` logs at `level`."""

    model_config = ConfigDict(frozen=True)

    level: ClassVar[int] = logging.INFO
    kinds: ClassVar[dict[str, type["Event"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Event.kinds[cls.__name__] = cls


class Logged(Event):
    """A line of the log, on its way to another process. It is only for people."""

    text: str
    severity: int = logging.INFO

    def __str__(self) -> str:
        return self.text


class Advanced(Event):
    """A long task has done `done` of `total`."""

    text: str
    done: int
    total: int

    def __str__(self) -> str:
        return self.text


class RoundFinished(Event):
    """Emitted right after the round's commit, so the run folder is whole."""

    round: int
    rounds: int
    accuracy: float
    clients: int
    seconds: float

    def __str__(self) -> str:
        return (
            f"Round {self.round}/{self.rounds}: accuracy {100 * self.accuracy:.2f}%, "
            f"{self.clients} client(s), {self.seconds:.1f} s"
        )


class ClientAbsent(Event):
    level: ClassVar[int] = logging.WARNING

    client: str
    reason: str  # it finishes a sentence that starts with the client's name
    round: int | None = None  # None if it sits out until further notice

    def __str__(self) -> str:
        if self.round is None:
            return f"{self.client} sits out: it {self.reason}."
        return f"{self.client} is left out of round {self.round}: {self.reason}."


class Fallback(Event):
    """The data gave a method nothing to act on, so it took the labels as given."""

    level: ClassVar[int] = logging.DEBUG

    round: int
    parties: list[str]  # clients, or "server"

    def __str__(self) -> str:
        return f"In round {self.round} the method fell back at {', '.join(self.parties)}."


_subscribers: list[Callable[[Event], None]] = []


def emit(event: Event) -> None:
    """Tell the subscribers, and log the event's text with the event as the record's `event`."""
    log.log(event.level, "%s", event, extra={"event": event})
    for subscriber in tuple(_subscribers):
        subscriber(event)


@contextmanager
def subscribed(subscriber: Callable[[Event], None]) -> Iterator[None]:
    """Call `subscriber` with each event of this process, in the thread that emits it."""
    _subscribers.append(subscriber)
    try:
        yield
    finally:
        _subscribers.remove(subscriber)


def send(event: Event) -> None:
    """Write the event as a line of output, from which another process can `receive` it."""
    sys.stdout.write(f"{LINE_PREFIX}{json.dumps([type(event).__name__, event.model_dump()])}\n")
    sys.stdout.flush()


def receive(line: str) -> Event | None:
    """Return the event that `send` wrote, or None for a line of any other output."""
    with suppress(ValueError, KeyError, TypeError):
        kind, fields = json.loads(line.partition(LINE_PREFIX)[2])
        return Event.kinds[kind].model_validate(fields)
    return None
