"""How the ServerApp's progress reaches `fedsift run`: as marked lines among Flower's output."""

import logging
import re
import sys
from collections import deque

MARK = "[fedsift]"
OUR_LINE = re.compile(rf"{re.escape(MARK)} (DEBUG|INFO|WARNING|ERROR|CRITICAL) (.*)")
BAD_INPUT, FAILED = logging.CRITICAL, logging.ERROR
TAIL_LINES = 25

log = logging.getLogger("fedsift")


class MarkedLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in record.getMessage().splitlines():
            sys.stdout.write(f"{MARK} {record.levelname} {line}\n")
        sys.stdout.flush()


class Relay:
    """Logs the marked lines again at this end, and keeps what explains a failure."""

    def __init__(self) -> None:
        self.was_bad_input = False
        self._errors: list[str] = []
        self._others: deque[str] = deque(maxlen=TAIL_LINES)

    def take(self, line: str) -> None:
        if not (ours := OUR_LINE.search(line)):
            self._others.append(line.rstrip())
            log.debug("%s", line.rstrip())
        elif (level := logging.getLevelNamesMapping()[ours[1]]) >= FAILED:
            self._errors.append(ours[2])
            self.was_bad_input = level == BAD_INPUT
        else:
            log.log(level, "%s", ours[2])

    def cause(self, otherwise: str) -> str:
        return "\n".join(self._errors or [otherwise, *self._others])
