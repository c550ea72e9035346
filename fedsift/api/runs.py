"""The verbs for runs."""

from pathlib import Path
from typing import Any

from fed_protocol.run_format import AT_A_CLIENT, RunConfig, Summary
from fed_protocol.settings import Settings, read_settings_file
from fedsift.deployment.folders import CoordinatorFolder
from fedsift.simulation.launcher import run_in_simulation
from fedsift_base.errors import InputError, suggest
from fedsift_base.registry import search_current_folder
from server_app.runner.coordinator import run_on_local_grid
from server_app.runner.launch import Launch, new_launch, resumed_launch

PLACES = ("local", "simulation")


def run(*, on: str | Path = "local", config: str | Path | None = None, **settings: Any) -> Summary:
    """Train, and return the results. The keywords are the run settings, such as `scene`, `out`
    and `local_epochs`; they override those in the TOML file `config`. `on` is `local`,
    `simulation`, or a coordinator's folder.

    Raises InputError before any training, and RunError if the run breaks off.
    """
    coordinator = _coordinator(on)
    from_file = {} if config is None else read_settings_file(Path(config))
    parsed = Settings.parse({**from_file, **settings})
    if parsed.given().get("epsilon") == 0:
        raise InputError("--epsilon must be above 0. For a run without noise, leave it out.")
    if coordinator:
        from fedsift.deployment.launcher import run_deployed  # Flower's Control API is slow to load

        return run_deployed(coordinator, parsed)
    launch = new_launch(parsed, str(on))
    return _start(launch, str(on), launch.plan.job.settings.model_dump())


def resume(run: str | Path, *, on: str | Path | None = None, **changes: Any) -> Summary:
    """Go on from a run's last finished round, to the weights that an unbroken run would have.

    `changes` may raise `rounds`, or say where to compute: `scene`, `device`, `workers` and so on.
    """
    config = RunConfig.read(Path(run))
    if config.own_model_of is not None:
        raise InputError(f"{run} holds one client's model. Resume the run two folders above it.")
    before = config.on
    if before == AT_A_CLIENT:
        raise InputError(f"{run} is a client's copy. Only the coordinator can resume the run.")
    if coordinator := _coordinator(on or before):
        from fedsift.deployment.launcher import resume_deployed

        return resume_deployed(coordinator, Path(run), Settings.parse(changes))
    on = str(on or before)
    launch = resumed_launch(Path(run), changes, on)
    settings = launch.plan.job.settings.model_dump(exclude={"out", "force"})
    return _start(launch, on, settings | {"resume": str(launch.folder.path)})


def _coordinator(on: str | Path) -> CoordinatorFolder | None:
    """Return the deployment that `on` names, or None for a place on this machine."""
    if on not in PLACES:
        if coordinator := CoordinatorFolder.find(Path(on)):
            return coordinator
        raise InputError(
            f"Unknown --on '{on}'. {suggest(str(on), PLACES)} For a deployment, pass the "
            "coordinator's folder that `fedsift provision init` wrote."
        )
    search_current_folder()
    return None


def _start(launch: Launch, on: str, run_config: dict[str, Any]) -> Summary:
    if launch.plan.job.settings.grid == "stream":
        raise InputError("The stream grid is for a deployment. Pass its folder as --on.")
    if on == "simulation":
        run_in_simulation(launch.plan, run_config)
        return Summary.read(launch.folder.path)
    if launch.plan.job.settings.grid == "flower":
        raise InputError("The flower grid needs Flower running. Add --on simulation.")
    return run_on_local_grid(launch)
