"""The files of a run folder, the server's or a deployed client's."""

import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self
from urllib.parse import quote

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
    model_validator,
)

from fedsift_base.errors import InputError
from fedsift_base.manifest import Manifest
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Shard
from noisy_learning.backbones.spec import BackboneSpec
from noisy_learning.metrics.scores import Scores

if TYPE_CHECKING:  # it imports torch, which a report does without
    from fed_protocol.job import Job

METRICS, MODEL = "metrics.jsonl", "model.safetensors"
AUDIT, COEFFICIENTS = "audit.safetensors", "coefficients.csv"
CHECKPOINT, LOCK = Path("checkpoint", "server.safetensors"), Path("checkpoint", "lock")
CLIENT_STATES = Path("checkpoint", "clients")
FROZEN_WEIGHTS = Path("checkpoint", "frozen.safetensors")
MASKING = "masking"  # in a client's state, for as long as a secure run is unfinished
AT_A_CLIENT = "client"  # the `on` of a client's own copy
OWN_MODELS = "clients"  # where each client trained alone, a folder for each
TEST, HOLDOUT, TRAINING = "test", "client-holdout", "training-data"  # what a score is on
LEAVE_ONE_OUT = "leave-one-out"
MOST_CLASSES_A_CLIENT = 20  # up to which its scores have every class, and a confusion matrix
LAST = 10
NOISE_RATE = "noise_rate"
LIBRARIES = ("fedsift", "flwr", "torch", "torchvision", "numpy", "scikit-learn", "ray")


class RunConfig(Manifest):
    FILE: ClassVar[str] = "config.json"
    KIND: ClassVar[str] = "run"

    run_id: str
    settings: dict[str, Any]
    horizon: int  # the rounds first planned, over which schedules run
    stepwise: bool = False
    frozen: str = ""  # the checksum of FROZEN_WEIGHTS; if empty, they are among the buffers
    splines: tuple[int, ...] = ()  # the features that a linear model may bend
    on: str
    task: Task
    scene_checksum: str  # in a deployment, of the one shard that this party has, if any
    versions: dict[str, str]
    sizes: dict[str, int] = {}  # of every client that a deployed or private run has met
    releases: dict[str, tuple[float, float, int]] = {}  # a private run's plan, by operation
    trained_on: dict[str, str] = {}  # by client, the checksum of its inputs, if this party has them
    own_model_of: str | None = None  # set in each client's folder, where they trained alone
    method_builds_model: bool | None = None  # if not, the model loads without the method
    backbone: BackboneSpec | None = None  # the model reads its embeddings of the task's inputs
    probe: str = ""  # the id of the run from which this one is fine-tuned
    # What `device` and `precision` came to where they were left at auto, the latest last. The file
    # has that one among its settings; here they stay auto, for another machine to resolve anew.
    resolved: dict[str, Annotated[list[str], Field(min_length=1)]] = {}

    @field_serializer("settings")
    def _as_resolved(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {name: values[-1] for name, values in self.resolved.items()}

    @model_validator(mode="after")
    def _as_asked(self) -> Self:
        self.settings.update(dict.fromkeys(self.resolved, "auto"))
        return self

    @classmethod
    def of(cls, job: "Job", on: str, scene_checksum: str, shards: Sequence[Shard] = ()) -> Self:
        return cls(
            resolved=_resolved(job, on, {}),
            **job.model_dump(include={"run_id", "horizon", "stepwise", "frozen", "task"}),
            backbone=job.backbone,
            probe=job.probe,
            splines=job.splines,
            settings=job.settings.stored(),
            on=on,
            scene_checksum=scene_checksum,
            trained_on={shard.manifest.name: shard.inputs_checksum for shard in shards},
            versions=library_versions(),
            method_builds_model=job.method().overrides("build"),
        )

    def resumed(self, job: "Job", on: str) -> Self:
        """The config once `job` has taken this run up again."""
        settings, resolved = job.settings.stored(), self.resolved
        changes = {"settings": settings, "on": on, "resolved": _resolved(job, on, resolved)}
        return self.model_copy(update=changes)

    def for_own_model(self, client: str, strategy: str) -> Self:
        """The config of the model that `client` trained alone, as `strategy` does."""
        own = {name: checksum for name, checksum in self.trained_on.items() if name == client}
        settings = self.settings | {"strategy": strategy}
        changes = {"trained_on": own, "own_model_of": client, "settings": settings}
        return self.model_copy(update=changes)


def _resolved(job: "Job", on: str, before: dict[str, list[str]]) -> dict[str, list[str]]:
    from fed_protocol.placement import resolved_settings  # it imports torch

    now = resolved_settings(job, trains_here=bool(job.settings.scene) or on == AT_A_CLIENT)
    return {
        name: [*(each for each in before.get(name, []) if each != value), value]
        for name, value in now.items()
    }


def own_model_folder(run: Path, client: str) -> Path:
    return run / OWN_MODELS / quote(client, safe=" ").replace(".", "%2E")


def is_run(folder: Path) -> bool:
    return (folder / RunConfig.FILE).is_file() and (folder / CHECKPOINT).is_file()


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        try:
            versions[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            versions[library] = "not installed"
    return versions


class RoundMetrics(BaseModel):
    """A line of metrics.jsonl."""

    model_config = ConfigDict(frozen=True)

    round: int
    accuracy: float
    loss: float | None  # on the test set; None if it overflowed
    train_loss: float  # the method's own
    update_norm: float
    samples: int
    bytes: int
    seconds: float
    clients: list[str]
    absent: dict[str, str]  # name to reason
    unscored: dict[str, str] = {}  # likewise, for held-out parts that are not in the score
    reports: dict[str, dict[str, float]] = {}  # the method's single numbers, by client or "server"


class Calibration(Manifest):
    """How the model's logits become probabilities. By default they are left as they are."""

    FILE: ClassVar[str] = "calibration.json"
    KIND: ClassVar[str] = "run"

    fitted_on: str | None = None  # LEAVE_ONE_OUT or HOLDOUT
    temperature: float = Field(1.0, gt=0, allow_inf_nan=False)  # it divides the logits
    noise_rate: float | None = None  # the share of wrong labels that was fitted with it
    # By class, for evenly spaced sensitivities between 0 and 1, both left out.
    thresholds: dict[str, list[Annotated[float, Field(ge=0, le=1)]]] = {}

    @classmethod
    def of_run(cls, run: Path) -> Self:
        """A run from before calibration has no such file."""
        return cls.read(run) if (run / cls.FILE).exists() else cls()


class ClientScores(Scores, Manifest):
    """The final model at one client. A deployed one keeps them to itself, in this file."""

    FILE: ClassVar[str] = "scores.json"
    KIND: ClassVar[str] = "client's copy of a run"

    evaluated_on: str

    @classmethod
    def of(cls, scores: Scores, evaluated_on: str) -> Self:
        """Many clients' matrices, or classes that they lack, would make a summary huge."""
        if len(scores.per_class) > MOST_CLASSES_A_CLIENT:
            held = {name: each for name, each in scores.per_class.items() if each.support}
            scores = scores.model_copy(update={"per_class": held, "confusion": None})
        return cls(**dict(scores), evaluated_on=evaluated_on)


class Privacy(BaseModel, frozen=True):
    epsilon: float
    delta: float


class Summary(Scores, Manifest):
    """A finished run's results, as in its summary.json. The scores are the final model's."""

    FILE: ClassVar[str] = "summary.json"
    KIND: ClassVar[str] = "finished run"

    rounds: int
    accuracy_last10: float
    accuracy_best: float
    samples: int
    bytes: int
    seconds: float
    evaluated_on: str
    noise_rates: dict[str, float] = {}  # each client's latest estimate, if the method makes one
    per_client: dict[str, ClientScores] = {}  # only on one machine
    privacy: Privacy | None = Field(None, exclude_if=lambda spent: spent is None)


def summarise(lines: Sequence[RoundMetrics], evaluated_on: str) -> Summary:
    accuracies = [line.accuracy for line in lines]
    return Summary(
        rounds=len(lines),
        accuracy=accuracies[-1],
        accuracy_last10=sum(accuracies[-LAST:]) / len(accuracies[-LAST:]),
        accuracy_best=max(accuracies),
        samples=sum(line.samples for line in lines),
        bytes=sum(line.bytes for line in lines),
        seconds=sum(line.seconds for line in lines),
        evaluated_on=evaluated_on,
        noise_rates={
            client: report[NOISE_RATE]
            for line in lines
            for client, report in line.reports.items()
            if NOISE_RATE in report
        },
    )


def read_metrics(run: Path, rounds: int) -> list[RoundMetrics]:
    damaged = InputError(f"{run / METRICS} is damaged or lacks rounds. Restore it from a copy.")
    try:
        lines = [RoundMetrics.model_validate_json(line) for line in metrics_lines(run)[:rounds]]
    except (OSError, ValidationError) as error:
        raise damaged from error
    if [line.round for line in lines] != list(range(1, rounds + 1)):
        raise damaged
    return lines


def metrics_lines(run: Path) -> list[bytes]:
    content = (run / METRICS).read_bytes().removeprefix(b"\xef\xbb\xbf")
    return [line for line in content.splitlines() if line.strip()]
