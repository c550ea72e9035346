"""The settings that a run leaves open and that follow from its data."""

from fed_protocol.settings import Settings
from fedsift_base.errors import InputError
from noisy_data.schema.task import Task
from strategies.lbfgs.lbfgs import LBFGS

# They say where and how a run is computed, or draw it again, and leave a table's defaults alone.
NOT_TRAINING = {
    *("scene", "out", "force", "seed", "min-clients", "grid", "device", "precision"),
    *("workers", "threads", "timeout", "tensorboard"),
    *("secure-aggregation", "min-group", "epsilon", "delta"),
}
PRIVATE_NETWORK = {"strategy": "chunked"}


def with_data_defaults(settings: Settings, task: Task) -> Settings:
    """A linear head is the default wherever there are good features for one."""
    inputs, given = task.input_type, settings.given()
    if settings.backbone and not inputs.takes_backbone:
        raise InputError(f"--backbone is for images and text. For {inputs.noun}, leave it out.")
    if inputs.needs_backbone and not settings.backbone:
        given["backbone"] = "auto"
    if settings.backbone_size and not given.get("backbone"):
        raise InputError("--backbone-size needs a --backbone, such as auto.")
    is_local = settings.strategy == "local"  # the baseline of the run that names no strategy
    named = given.keys() - NOT_TRAINING - ({"strategy"} if is_local else set())
    is_plain_table = bool(task.columns) and not named
    is_named = settings.model == "linear" or settings.strategy == "lbfgs"
    if not (given.get("backbone") or is_named or is_plain_table):
        return Settings.parse(PRIVATE_NETWORK | given if settings.epsilon else given)
    if settings.model == "auto":
        given["model"] = "linear"
    suits_lbfgs = given["model"] == "linear" and given.get("method", "sift") in ("sift", "ce")
    if settings.epsilon and not (suits_lbfgs and given.get("strategy", "lbfgs") == "lbfgs"):
        return Settings.parse(PRIVATE_NETWORK | given)  # DP-SGD cannot train with sift
    given.setdefault("method", "sift")
    if suits_lbfgs:
        given.setdefault("strategy", "lbfgs")
        if is_local:
            given = {**LBFGS.defaults(), **given}
    return Settings.parse(given)
