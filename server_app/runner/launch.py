"""A run that has passed its checks, new or resumed, and has not yet written anything."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fed_protocol.run_format import FROZEN_WEIGHTS, RunConfig
from fed_protocol.settings import MOVABLE, Settings
from fedsift_base.errors import InputError
from server_app.runner.fine_tuning import check_resumed
from server_app.runner.preflight import Gather, Plan, make_plan
from server_app.storage.run_folder import RunFolder
from strategies.engine.loop import first_checkpoint
from strategies.engine.round import Checkpoint


@dataclass(frozen=True)
class Launch:
    plan: Plan
    folder: RunFolder
    config: RunConfig
    checkpoint: Checkpoint
    is_new: bool


def new_launch(
    settings: Settings, on: str, gather: Gather | None = None, like: RunConfig | None = None
) -> Launch:
    """`like` is an earlier run, whose backbone and horizon this one takes."""
    out = settings.run_folder()
    if like and like.probe:
        raise InputError(
            "The run is fine-tuned from a probe that all clients trained. Evaluate that."
        )
    if file := settings.weights_file():  # a simulation runs in another folder
        settings = settings.changed({"init-weights": file.expanduser().resolve()})
    if backbone := settings.backbone_folder():
        settings = settings.changed({"backbone": backbone})
    if probe := settings.probe_folder():
        settings = settings.changed({"fine-tune": probe})
    plan = make_plan(settings.changed({"out": out}), gather=gather, stored=like)
    folder = RunFolder(out, plan.network.layout())
    first = first_checkpoint(plan.strategy, plan.network.weights())
    folder.check_new(first, None if gather else plan.scene.folder, force=settings.force)
    config = RunConfig.of(plan.job, on, plan.federation.checksum, plan.federation.shards)
    config = config.model_copy(update={"sizes": dict(plan.federation.sizes)})
    return Launch(plan, folder, config, first, is_new=True)


def resumed_launch(
    run: Path, changes: Mapping[str, object], on: str, gather: Gather | None = None
) -> Launch:
    run = run.resolve()
    config = RunConfig.read(run)
    changes = Settings.parse(changes).given()
    stored = Settings.parse(config.settings).model_dump()
    if fixed := [key for key in changes if key not in MOVABLE and changes[key] != stored[key]]:
        raise InputError(
            f"A resumed run cannot change {', '.join(fixed)}. It can change {', '.join(MOVABLE)}."
        )
    settings = Settings.parse({**stored, **changes, "out": run})
    if bool(stored["scene"]) == bool(gather):
        place = "on a scene" if gather else "in a deployment"
        raise InputError(f"{run} began {place}, and can only go on there. Change --on.")
    if not Path(settings.scene).exists():
        raise InputError(f"The run's scene {settings.scene} is gone. If it moved, pass --scene.")
    check_resumed(settings, config)
    plan = make_plan(settings, config.run_id, gather, config)
    if gather and plan.federation.checksum != config.scene_checksum:
        raise InputError(
            "The coordinator's test folder has changed since this run began. Undo that."
        )
    if plan.federation.checksum != config.scene_checksum:
        raise InputError(
            f"{plan.scene.folder} is not the scene that this run started on: its checksum differs. "
            "Pass the original as --scene, or build it again with the same flags."
        )
    folder = RunFolder(run, plan.network.layout())
    with folder.locked():
        checkpoint = folder.last_checkpoint()
    if not plan.network.load_frozen(run / FROZEN_WEIGHTS, config.frozen):
        raise InputError(f"{run / FROZEN_WEIGHTS} is missing or damaged. Restore it from a copy.")
    if settings.rounds < checkpoint.round:
        raise InputError(f"{run} has already done {checkpoint.round} rounds. Raise --rounds.")
    config = config.resumed(plan.job, on)
    return Launch(plan, folder, config, checkpoint, is_new=False)
