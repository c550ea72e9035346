"""A sweep's folder and its manifest, which is always current. A report needs nothing else."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from fed_protocol.run_format import Summary, is_run, metrics_lines
from fedsift_base.errors import InputError
from fedsift_base.files import locked
from fedsift_base.manifest import Manifest

RUNS, SCENES, FACTS = "runs", "scenes", "facts"
MANIFEST, LOCK = "sweep.json", ".sweep.lock"
# All that a sweep has written if it is killed before its first manifest.
BEGINNINGS = {LOCK, f".{MANIFEST}.partial"}


class CellRecord(BaseModel):
    run: str  # its run folder, relative to the sweep's; finished once it has a summary
    facts: str  # likewise, a file with its scene's `inspect --json`
    recipe: dict[str, Any]  # `build`'s arguments, as the sweep file gives them
    settings: dict[str, Any]  # the run settings that the sweep file gives
    error: str = ""  # why its last attempt failed
    seconds: float = 0.0  # for which it has held a worker, in attempts that came to an end


class SweepManifest(Manifest):
    FILE: ClassVar[str] = MANIFEST
    KIND: ClassVar[str] = "sweep"

    title: str
    cells: list[CellRecord]  # of the latest grid, in its order


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest: SweepManifest | None = None
        self._read()

    @contextmanager
    def locked(self) -> Iterator[None]:
        busy = f"{self.path} is in use by a sweep that is still going. Wait, or change --out."
        with locked(self.path / LOCK, busy):
            self._read()
            for left_by_a_kill in self.path.glob("*/.*.partial"):
                if left_by_a_kill.parent.name in (SCENES, RUNS):
                    shutil.rmtree(left_by_a_kill, ignore_errors=True)
            yield

    def errors(self) -> dict[str, str]:
        """Why each failed run failed."""
        return {record.run: record.error for record in self._records() if record.error}

    def list_cells(self, title: str, cells: list[CellRecord]) -> None:
        """Replace the grid. Its cells keep their seconds and, until they finish, their errors."""
        before = {record.run: record for record in self._records()}
        for cell in cells:
            if earlier := before.get(cell.run):
                cell.error = "" if summary_of(self.path / cell.run) else earlier.error
                cell.seconds = earlier.seconds
        self.manifest = SweepManifest(title=title, cells=cells)
        self.manifest.write(self.path)

    def note_attempt(self, run: str, error: str, seconds: float) -> None:
        assert self.manifest is not None
        for record in self.manifest.cells:
            if record.run == run:
                record.error, record.seconds = error, round(record.seconds + seconds, 3)
        self.manifest.write(self.path)

    def _records(self) -> list[CellRecord]:
        return self.manifest.cells if self.manifest else []

    def _read(self) -> None:
        try:
            if (self.path / SweepManifest.FILE).exists():
                self.manifest = SweepManifest.read(self.path)
            elif self.path.exists() and {entry.name for entry in self.path.iterdir()} - BEGINNINGS:
                raise InputError(f"{self.path} exists and is not a sweep. Choose another --out.")
        except OSError as error:
            raise InputError(
                f"Cannot use {self.path}: {error.strerror}. Choose another --out."
            ) from error


def summary_of(run: Path) -> Summary | None:
    with suppress(InputError):
        return Summary.read(run)
    return None


def rounds_done(run: Path) -> int:
    with suppress(OSError):
        return len(metrics_lines(run)) if is_run(run) else 0
    return 0
