"""Did joining help? The run's recipe on one shard alone, trained in this process."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fed_protocol.run_format import RunConfig
from fed_protocol.settings import Settings
from fedsift.evaluation.bootstrap import Bootstrap, Resampled
from fedsift.evaluation.result import Joining, Verdict
from fedsift.inference.model import TrainedModel, backbone_of
from fedsift_base.events import Advanced, RoundFinished, log
from noisy_data.storage.shard import Shard
from noisy_data.storage.shard_folder import ShardFolder
from noisy_learning.metrics.scores import Scores
from server_app.runner.coordinator import run_on_local_grid
from server_app.runner.launch import new_launch
from server_app.runner.preflight import Federation

COMPARED = ("accuracy", "balanced_accuracy", "auroc")
MASKING = ("secure-aggregation", "min-group")
OF_THE_MODEL = ("strategy", "method", "method-options", "model", "init-weights", "norm", "augment")
FEWEST_IN_A_CLASS = 5  # with fewer, a sample or two decide the balanced accuracy


@contextmanager
def trained_alone(
    config: RunConfig, model: TrainedModel, shard: Shard, device: str
) -> Iterator[TrainedModel]:
    """It has the run's classes, preprocessing and backbone, so only the training data differs."""
    with tempfile.TemporaryDirectory(prefix="fedsift-alone-") as scratch:
        folder, run = shard.folder.resolve(), Path(scratch, "run")
        here = {"scene": folder, "out": run, "device": device, "grid": "local", "workers": 1}
        alone = {"fraction": 1.0, "min-clients": 1, "window": 1, "tensorboard": False}
        settings = Settings.parse(_unprotected(config.settings) | _strategy(config) | here | alone)
        like = config
        if backbone := backbone_of(model):  # the files that were found: nothing is downloaded
            own = {"name": str(backbone.folder), "revision": None}
            like = like.model_copy(update={"backbone": backbone.spec.model_copy(update=own)})
        settings = settings.changed({"backbone": backbone.folder if backbone else ""})
        scene = ShardFolder(folder, [shard], None, config.task, shard.manifest.checksum)
        federation = Federation(config.task, 1, None, scene.checksum, scene, shard.manifest.size)
        with _only_progress():
            run_on_local_grid(new_launch(settings, "local", lambda: federation, like))
        yield TrainedModel(run, device)


def compare(
    scores: Scores,
    alone: Scores,
    resampled: tuple[Resampled, Resampled],
    bootstrap: Bootstrap,
    trained_samples: int,
) -> Joining:
    names = [name for name in COMPARED if getattr(scores, name) is not None]
    ours, theirs = (each.overall for each in resampled)
    intervals = bootstrap.intervals({name: ours[name] - theirs[name] for name in names})
    rarest = min(each.support for each in scores.per_class.values() if each.support)
    judged_by = "balanced_accuracy" if rarest >= FEWEST_IN_A_CLASS else "accuracy"
    low, high = intervals.get(judged_by, (0, 0))
    verdict: Verdict = "helped" if low > 0 else "hurt" if high < 0 else "unclear"
    return Joining(
        alone=alone,
        trained_samples=trained_samples,
        difference={name: getattr(scores, name) - getattr(alone, name) for name in names},
        intervals=intervals,
        judged_by=judged_by,
        verdict=verdict,
    )


def _unprotected(settings: dict[str, Any]) -> dict[str, Any]:
    """Alone, nothing leaves. Steps that were sized for noise would not suit plain training."""
    if settings.get("epsilon"):
        return {name: value for name, value in settings.items() if name in OF_THE_MODEL}
    return {name: value for name, value in settings.items() if name not in MASKING}


def _strategy(config: RunConfig) -> dict[str, str]:
    """What the run's strategy comes to with one client. A user's own is never imported for it."""
    if config.settings["strategy"] == "lbfgs":
        return {}
    return {"strategy": "chunked" if config.stepwise else "weighted-fedavg", "strategy-options": ""}


@contextmanager
def _only_progress() -> Iterator[None]:
    """Its advice and its temporary folder would be taken for the evaluated run's."""

    def is_progress(record: logging.LogRecord) -> bool:
        if isinstance(event := getattr(record, "event", None), RoundFinished):
            text = f"Training alone: round {event.round} of {event.rounds}."
            event = Advanced(text=text, done=event.round, total=event.rounds)
            vars(record).update(event=event, args=(event,))
        return isinstance(event, Advanced)

    log.addFilter(is_progress)
    try:
        yield
    finally:
        log.removeFilter(is_progress)
