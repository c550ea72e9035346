"""What a sweep asks of its Ray driver, which is a process of its own, and what it hears back."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fedsift_base.events import Event


class CellSpec(BaseModel):
    run: str  # relative to the sweep's folder
    scene: str  # likewise
    checksum: str  # the scene's
    settings: dict[str, Any]  # complete
    code: str  # the fingerprint of what they name, as it is installed
    own_code: dict[str, Path] = {}  # the user's modules, by their place below `sys.path`
    weights: Path | None = None
    cores: int  # that it can use


class SweepSpec(BaseModel):
    sweep: Path
    cwd: Path
    cells: list[CellSpec]  # longest first
    address: str | None  # of a cluster; without one, the driver starts Ray on this machine
    workers: int  # the most cells at once; 0 for as many as fit
    cpus: int  # for a Ray on this machine
    gpus: int  # likewise


class CellStarted(Event):
    run: str


class WorkerLost(Event):
    run: str


class CellEnded(Event):
    run: str
    error: str = ""
    details: str = ""  # a traceback
    seconds: float = 0.0


class Heartbeat(Event):
    """Cells are still running."""


class SweepEnded(Event):
    """Every cell has had its turn."""
