"""What `serve` notes about itself in the party's state folder, for `status` to read."""

import logging
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import ClassVar

from pydantic import AwareDatetime, BaseModel

from fedsift_base.errors import InputError
from fedsift_base.events import log
from fedsift_base.manifest import Manifest

ERRORS_KEPT = 10
REFRESH, STALE = timedelta(seconds=5), timedelta(seconds=20)


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Incident(BaseModel, frozen=True):
    time: AwareDatetime
    text: str


class Serving(Manifest):
    FILE: ClassVar[str] = "serving.json"
    KIND: ClassVar[str] = "served folder"

    started: AwareDatetime | None = None
    updated: AwareDatetime | None = None  # None once `serve` has stopped
    healthy: bool = False
    errors: tuple[Incident, ...] = ()
    # The rest is a client's.
    shard: Path | None = None
    fault: str | None = None  # why it is not connected
    round: int | None = None
    working: bool = False
    coordinator_version: str | None = None
    certificate: str = ""  # the coordinator's, as last seen

    @classmethod
    def last(cls, state: Path) -> "Serving":
        """It is only a note, so one that is missing or damaged counts as empty."""
        with suppress(InputError, OSError):
            return cls.read(state)
        return cls()

    @property
    def is_alive(self) -> bool:
        return self.updated is not None and now() - self.updated < STALE


class Journal(logging.Handler):
    """From now until `finish`, it keeps the log's last warnings. They outlast a restart."""

    def __init__(self, state: Path) -> None:
        super().__init__(logging.WARNING)
        self._state = state
        self._changing = threading.Lock()
        fresh = {"started": now(), "healthy": False, "fault": None, "working": False}
        self._notes = Serving.last(state).model_copy(update=fresh)
        self._written: Serving | None = None
        log.addHandler(self)

    def note(self, **values: object) -> None:
        with self._changing:
            self._notes = self._notes.model_copy(update=values)

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        others = [each for each in self._notes.errors if each.text != text]
        self.note(errors=(*others, Incident(time=now(), text=text))[-ERRORS_KEPT:])

    def save(self) -> None:
        if self._notes.updated is None or abs(now() - self._notes.updated) >= REFRESH:
            self.note(updated=now())
        self._write()

    def finish(self) -> None:
        log.removeHandler(self)
        self.note(updated=None, healthy=False, working=False)
        self._write()

    def _write(self) -> None:
        if (notes := self._notes) != self._written:
            with suppress(OSError):  # the proxy's container can write nowhere
                notes.write(self._state)
            self._written = notes
