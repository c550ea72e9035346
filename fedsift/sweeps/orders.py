"""What the sweep tells its Ray driver, which is a process of its own, and what it hears back."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

EVENT_MARK = "[fedsift event] "


class CellOrder(BaseModel):
    run: str  # relative to the sweep's folder
    scene: str  # likewise
    checksum: str  # the scene's
    settings: dict[str, Any]  # complete
    code: str  # the fingerprint of what they name
    own_code: dict[str, Path] = {}  # the user's modules, by their place below `sys.path`
    weights: Path | None = None


class Orders(BaseModel):
    sweep: Path
    cwd: Path
    cells: list[CellOrder]  # longest first
    address: str | None  # of a cluster; without one, the driver starts Ray on this machine
    workers: int  # the most cells at once; 0 for as many as fit
    cpus: int  # for a Ray on this machine
    gpus: int  # likewise


class Event(BaseModel):
    kind: Literal["ready", "began", "ended", "notice", "tick", "done"]
    run: str = ""
    text: str = ""  # of an ended cell, its error
    details: str = ""  # a traceback
    seconds: float = 0.0
