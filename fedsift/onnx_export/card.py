"""The model card. It travels with the model, so it names no client and no path."""

import html
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fed_protocol.job import Job
from fed_protocol.run_format import (
    HOLDOUT,
    TEST,
    TRAINING,
    Calibration,
    ClientScores,
    RunConfig,
    Summary,
)
from fed_protocol.settings import MOVABLE
from fedsift.onnx_export.front_end import FrontEnd
from fedsift.onnx_export.tracing import OPSET
from fedsift_base.errors import InputError
from noisy_data.storage.scene import open_scene
from noisy_data.storage.shard_folder import is_shard_folder, open_shard_folder
from noisy_learning.metrics.scores import CLASS_MEASURES, MEASURES
from strategies.lbfgs.lbfgs import UNUSED

# An underscore within a word is plain. A colon or a dot would begin a bare link.
MARKDOWN = re.compile(r"[\\`*\[\]~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|(?<=www)\.", re.IGNORECASE)
LEFT_OUT = {*MOVABLE, "out", "threads", "backbone", "backbone-size", "fine-tune"} - {"rounds"}
IDLE_IN_LBFGS = (
    *UNUSED,
    "method-options",
    "norm",
    "fraction",
    "window",
    "order",
    "weight-averaging",
)
SCORED_ON = {
    TEST: "a test set",
    HOLDOUT: "held-out samples, whose labels may be wrong",
    TRAINING: "the training data itself, so they say little of new samples",
}


class Code(str):
    """Goes into the card as it is."""


def model_card(run: Path, job: Job, front_end: FrontEnd, file: Path) -> str:
    config, scores = RunConfig.read(run), _scores(run, job)
    cards = Environment(
        loader=PackageLoader("fedsift.onnx_export"),
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    cards.filters |= {"score": _score, "count": "{:,}".format, "code": Code}
    return cards.get_template("card.md.jinja").render(
        file=file.name,
        file_in_python=Code(repr(file.name)),
        usage=Code(front_end.usage.format(stem=repr(file.stem))),
        opset=OPSET,
        front_end=front_end,
        config=config,
        inputs=job.task.input_type.describe(),
        backbone=job.backbone,
        backbone_name=job.backbone and _backbone_name(job.backbone.name, job.backbone.revision),
        scores=scores,
        scored_on=SCORED_ON,
        is_one_clients=isinstance(scores, ClientScores),
        measures=MEASURES,
        class_measures=CLASS_MEASURES,
        calibration=Calibration.of_run(run),
        sizes=_sizes(config, job),
        privacy=job.settings.epsilon and (getattr(scores, "privacy", None) or job.settings),
        settings=_settings(job),
    )


def _as_text(value: object) -> str:
    """On one line, and with no meaning to Markdown or HTML."""
    if isinstance(value, Code):
        return value
    line = "".join(each if each.isprintable() else " " for each in str(value))
    return html.escape(MARKDOWN.sub(r"\\\g<0>", line), quote=False).replace("|", "&#124;")


def _score(value: float | None, name: str) -> str:
    return (
        ""
        if value is None
        else format(value, ".3f" if name in ("auroc", "calibration_error") else ".1%")
    )


def _scores(run: Path, job: Job) -> Summary | ClientScores | None:
    """Where each client trained alone, the summary is of all their models."""
    if (run / Summary.FILE).exists() and job.settings.strategy != "local":
        return Summary.read(run)
    is_shareable = (run / ClientScores.FILE).exists() and not job.settings.epsilon
    return ClientScores.read(run) if is_shareable else None


def _backbone_name(name: str, revision: str | None) -> str:
    return f"{name}, revision {revision[:7]}" if revision else Path(name).name


def _sizes(config: RunConfig, job: Job) -> list[int]:
    """The training samples of each client that had a part in this model."""
    sizes = config.sizes or ({} if job.settings.epsilon else _sizes_in_scene(config))
    if sizes and job.settings.strategy == "local":
        return [sizes.get(config.own_model_of or "", max(sizes.values()))]
    return list(sizes.values())


def _sizes_in_scene(config: RunConfig) -> dict[str, int]:
    """A run on one machine does not store them."""
    folder = Path(config.settings.get("scene", ""))
    with suppress(InputError):
        if config.settings.get("scene") and is_shard_folder(folder):
            shards = open_shard_folder(folder)
            clients, checksum = shards.clients, shards.checksum
        else:
            scene = open_scene(folder)
            clients, checksum = scene.clients, scene.manifest.checksum
        if checksum == config.scene_checksum:
            return {shard.manifest.name: shard.manifest.size for shard in clients}
    return {}


def _settings(job: Job) -> dict[str, Any]:
    """Those that shaped the model."""
    settings = job.settings.stored() | {"model": job.blueprint().name}
    settings["init-weights"] = Path(job.settings.init_weights).name
    idle = LEFT_OUT.union(IDLE_IN_LBFGS if job.settings.strategy == "lbfgs" else ())
    idle |= set() if job.probe else {"fine-tune-blocks"}
    idle |= set() if job.settings.epsilon else {"delta"}
    return {name: value for name, value in settings.items() if name not in idle and value != ""}
