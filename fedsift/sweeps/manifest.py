"""What a sweep's folder holds. A report needs nothing else."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from fedsift_base.manifest import Manifest


class CellRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    run: str  # its run folder, relative to the sweep's; finished once it has a summary
    facts: str  # likewise, a file with its scene's `inspect --json`
    recipe: dict[str, Any]  # `build`'s arguments, as the sweep file gives them
    settings: dict[str, Any]  # the run settings that the sweep file gives
    error: str = ""  # why its last attempt failed
    seconds: float = 0.0  # for which it has held a worker, in attempts that came to an end


class SweepManifest(Manifest):
    FILE: ClassVar[str] = "sweep.json"
    KIND: ClassVar[str] = "sweep"

    title: str
    cells: list[CellRecord]  # of the latest grid, in its order
