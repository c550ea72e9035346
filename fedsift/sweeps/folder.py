"""A sweep's folder: one sweep at a time, and a manifest that is always current."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedsift.sweeps.cells import RUNS, Cell, summary_of
from fedsift.sweeps.manifest import CellRecord, SweepManifest
from fedsift.sweeps.scene_store import SCENES
from fedsift_base.errors import InputError
from fedsift_base.files import describe_write_failure

LOCK = ".sweep.lock"
# All that a sweep has written if it is killed before its first manifest.
BEGINNINGS = {LOCK, f".{SweepManifest.FILE}.partial"}


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest: SweepManifest | None = None
        self._read()

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"{self.path} is in use by a sweep that is still going. Wait for it, or choose "
                "another --out."
            ) from None
        except OSError as error:
            raise InputError(describe_write_failure(self.path, error)) from error
        try:
            self._read()
            for left_by_a_kill in self.path.glob("*/.*.partial"):
                if left_by_a_kill.parent.name in (SCENES, RUNS):
                    shutil.rmtree(left_by_a_kill, ignore_errors=True)
            yield
        finally:
            lock.release()

    def errors(self) -> dict[str, str]:
        """Why each failed run failed."""
        return {record.run: record.error for record in self._records() if record.error}

    def list_cells(self, title: str, cells: list[Cell]) -> None:
        errors, seconds = self.errors(), {record.run: record.seconds for record in self._records()}
        records = [
            CellRecord(
                run=cell.run,
                facts=cell.scene.facts,
                recipe=cell.choice.recipe,
                settings=cell.choice.settings,
                error="" if summary_of(self.path / cell.run) else errors.get(cell.run, ""),
                seconds=seconds.get(cell.run, 0.0),
            )
            for cell in cells
        ]
        self._write(SweepManifest(title=title, cells=records))

    def note_attempt(self, run: str, error: str, seconds: float) -> None:
        assert self.manifest is not None
        records = [
            record.model_copy(
                update={"error": error, "seconds": round(record.seconds + seconds, 3)}
            )
            if record.run == run
            else record
            for record in self._records()
        ]
        self._write(self.manifest.model_copy(update={"cells": records}))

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

    def _write(self, manifest: SweepManifest) -> None:
        manifest.write(self.path)
        self.manifest = manifest
