"""The verbs for runs."""

import sys
from pathlib import Path
from typing import Any

from fed_protocol.settings import Settings, read_settings_file
from fedsift.simulation.launcher import run_in_simulation
from noisy_data.errors import InputError, unknown
from server_app.coordinator import run_on_local_grid
from server_app.launch import Launch, new_launch, resumed_launch
from server_app.records import RunConfig, Summary

PLACES = ("local", "simulation")


def run(*, on: str = "local", config: str | Path | None = None, **settings: Any) -> Summary:
    """Train, and return the results. The keywords are the run settings, such as `scene`, `out`
    and `local_epochs`; they override those in the TOML file `config`.

    Raises InputError before any training, and RunError if the run breaks off.
    """
    _check_place(on)
    from_file = {} if config is None else read_settings_file(Path(config))
    launch = new_launch(Settings.parse({**from_file, **settings}), on)
    return _start(launch, on, launch.plan.job.settings.model_dump())


def resume(run: str | Path, *, on: str | None = None, **changes: Any) -> Summary:
    """Go on from a run's last finished round, to the weights that an unbroken run would have.

    `changes` may raise `rounds`, or say where to compute: `scene`, `device`, `workers` and so on.
    """
    on = on or RunConfig.read(Path(run)).on
    _check_place(on)
    launch = resumed_launch(Path(run), changes, on)
    settings = launch.plan.job.settings.model_dump(exclude={"out", "force"})
    return _start(launch, on, settings | {"resume": str(launch.folder.path)})


def _check_place(on: str) -> None:
    if on not in PLACES:
        raise unknown("--on", on, PLACES)
    # A user's model or method may lie in the current folder, as it would for `python -m`.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _start(launch: Launch, on: str, run_config: dict[str, Any]) -> Summary:
    if on == "simulation":
        run_in_simulation(launch.plan, run_config)
        return Summary.read(launch.folder.path)
    if launch.plan.job.settings.grid == "flower":
        raise InputError("The flower grid needs Flower running. Add --on simulation.")
    return run_on_local_grid(launch)
