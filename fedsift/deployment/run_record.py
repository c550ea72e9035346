"""How far a run has come. The operator's command leaves this behind when it ends."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import AwareDatetime

from fed_protocol.run_format import METRICS, RoundMetrics, RunConfig, metrics_lines
from fedsift.deployment.journal import now
from fedsift_base.errors import InputError
from fedsift_base.manifest import Manifest

RunState = Literal["going", "finished", "failed", "stopped"]


class RunRecord(Manifest):
    FILE: ClassVar[str] = "last-run.json"
    KIND: ClassVar[str] = "record of a run"

    state: RunState
    updated: AwareDatetime
    id: str | None = None  # None until the clients have agreed on the task
    folder: Path | None = None
    round: int | None = None  # the last that is finished; at a client, the last that it was asked
    rounds: int | None = None
    absent: dict[str, str] = {}  # from that round, with the reason
    error: str | None = None

    @classmethod
    def of(cls, run: Path, state: RunState, error: str | None = None) -> Self:
        """From a run's folder, which may be unwritten yet, or being written."""
        found: dict[str, object] = {}
        with suppress(InputError, OSError, ValueError, IndexError):
            config = RunConfig.read(run)
            found |= {"id": config.run_id, "folder": run, "rounds": config.settings.get("rounds")}
            found["updated"] = changed(run)
            last = RoundMetrics.model_validate_json(metrics_lines(run)[-1])
            found |= {"round": last.round, "absent": last.absent}
        return cls.model_validate({"state": state, "error": error, "updated": now()} | found)


def changed(run: Path) -> datetime:
    times = [0.0]
    for name in (RunConfig.FILE, METRICS):
        with suppress(OSError):
            times.append((run / name).stat().st_mtime)
    return datetime.fromtimestamp(int(max(times)), UTC)
