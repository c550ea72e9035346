"""A review's decisions on disk: a file that only grows, by one synced line at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedsift_base.errors import InputError
from fedsift_base.files import LITTER, locked, write_errors
from fedsift_base.manifest import Manifest
from noisy_data.storage.shard import Shard

DECISIONS, LOCK = "decisions.jsonl", ".lock"

Action = Literal["label", "skip", "revisit", "undo"]


class ReviewManifest(Manifest):
    FILE: ClassVar[str] = "review.json"
    KIND: ClassVar[str] = "review"

    inputs_checksum: str  # not the shard's own, so that a review goes on once its changes are in


class Entry(BaseModel):
    """A line of the journal. Classes go by name, as another run may order them otherwise."""

    model_config = ConfigDict(frozen=True)

    action: Action
    index: int | None = Field(None, ge=0)
    was: str | None = None
    label: str | None = None
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


class Journal:
    def __init__(self, path: Path, file: FileIO) -> None:
        self.path, self._file = path, file
        file.seek(0)
        content = file.readall()
        # A line without its end was cut off by a crash, before its reviewer saw it taken.
        self._end = content.rfind(b"\n") + 1
        self.entries: list[Entry] = []
        for line in content[: self._end].splitlines():
            try:
                self.entries.append(Entry.model_validate_json(line))
            except ValidationError as error:
                raise self.damaged(len(self.entries)) from error

    def append(self, entry: Entry) -> None:
        """Return once the entry is on the disk. If that fails, the journal is as it was."""
        line = f"{entry.model_dump_json(exclude_none=True)}\n".encode()
        with write_errors(self.path):
            try:
                self._file.truncate(self._end)
                written = 0
                while written < len(line):
                    written += self._file.write(line[written:])
                os.fsync(self._file.fileno())
            except OSError:
                with suppress(OSError):
                    self._file.truncate(self._end)
                raise
        self._end += len(line)
        self.entries.append(entry)

    def damaged(self, position: int) -> InputError:
        return InputError(
            f"Line {position + 1} of {self.path} is damaged. Restore the file from a copy, or "
            "start a new review with another --out."
        )


@contextmanager
def open_journal(folder: Path, shard: Shard) -> Iterator[Journal]:
    """Start the review of `shard` in `folder`, or take up the one that is there."""
    busy = f"A review is open in {folder}. Use its link, end it, or choose another --out."
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        names = {entry.name for entry in folder.iterdir()}
    leftovers = {LOCK, f".{ReviewManifest.FILE}.partial", *LITTER}
    if ReviewManifest.FILE not in names and names - leftovers:
        raise InputError(f"{folder} exists and is not a review. Choose another --out.")
    with locked(folder / LOCK, busy):
        with write_errors(folder):
            if not (folder / ReviewManifest.FILE).exists():
                ReviewManifest(inputs_checksum=shard.inputs_checksum).write(folder)
            if ReviewManifest.read(folder).inputs_checksum != shard.inputs_checksum:
                raise InputError(
                    f"{folder} is the review of other samples than {shard.folder}'s. "
                    "Choose another --out."
                )
            file = FileIO(folder / DECISIONS, "a+")
        with file:
            _sync_names(folder)
            yield Journal(folder / DECISIONS, file)


def _sync_names(folder: Path) -> None:
    """A new file outlasts a power cut only once its folder does. Not every system can do this."""
    for each in (folder, folder.resolve().parent):
        with suppress(OSError):
            descriptor = os.open(each, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
