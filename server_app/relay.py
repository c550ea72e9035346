"""How the ServerApp's events reach `fedsift run`: as lines of JSON among Flower's output."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedsift_base.errors import InputError, ResumableError, RunError
from fedsift_base.events import Event, Logged, emit, log, receive, send, subscribed

RELAY_VARIABLE = "FEDSIFT_RELAY"  # set where a `Relay` reads the output, and no person
TAIL_LINES = 25


class RunFailed(Logged):
    problems: list[str]  # an InputError's; none if the run broke off
    explains_resume: bool


class _Sender(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "event"):
            send(Logged(severity=record.levelno, text=record.getMessage()))


@contextmanager
def relaying() -> Iterator[None]:
    """Send the block's events, its log and its failure to the `Relay` that reads our output."""
    log.handlers = [_Sender()]
    try:
        with subscribed(send):
            yield
    except (InputError, RunError) as error:
        failure = RunFailed(
            text=str(error),
            problems=error.problems if isinstance(error, InputError) else [],
            explains_resume=isinstance(error, ResumableError),
        )
        send(failure)
        raise


class Relay:
    """Reads another process's output: delivers its events, and keeps what explains a failure.

    Args:
        deliver: Called with each event but lines of the log. By default, they are emitted again.
        reword: Applied to every text for people, to name folders as this end sees them.
    """

    def __init__(
        self, deliver: Callable[[Event], None] = emit, reword: Callable[[str], str] = str
    ) -> None:
        self._deliver = deliver
        self.failure: RunFailed | None = None
        self._reword = reword
        self._tail: deque[str] = deque(maxlen=TAIL_LINES)

    def take(self, line: str) -> Event | None:
        match event := receive(line):
            case None:
                self._tail.append(line.rstrip())
                log.debug("%s", line.rstrip())
            case RunFailed() as failure:
                self.failure = failure
            case Logged(severity=severity, text=text):
                log.log(severity, "%s", self._reword(text))
            case _:
                self._deliver(event)
        return event

    def cause(self, otherwise: str) -> str:
        text = self.failure.text if self.failure else "\n".join([otherwise, *self._tail])
        return self._reword(text)
