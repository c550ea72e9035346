"""The JSON that a run folder holds."""

import platform
from collections.abc import Sequence
from importlib import metadata
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from noisy_data.dataset import Task
from noisy_data.manifest import Manifest

LIBRARIES = ("fedsift", "flwr", "torch", "torchvision", "numpy", "scikit-learn", "ray")
LAST = 10
NOISE_RATE = "noise_rate"


class RunConfig(Manifest):
    FILE: ClassVar[str] = "config.json"
    KIND: ClassVar[str] = "run"

    run_id: str
    settings: dict[str, Any]
    horizon: int  # the rounds first planned, over which schedules run
    on: str
    task: Task
    scene_checksum: str
    versions: dict[str, str]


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
    reports: dict[str, dict[str, float]] = {}  # the method's single numbers, by client or "server"


class Summary(Manifest):
    """A finished run's results, as in its summary.json."""

    FILE: ClassVar[str] = "summary.json"
    KIND: ClassVar[str] = "finished run"

    rounds: int
    accuracy: float  # of the last round
    accuracy_last10: float
    accuracy_best: float
    samples: int
    bytes: int
    seconds: float
    evaluated_on: str
    noise_rates: dict[str, float] = {}  # each client's latest estimate, if the method makes one


def summarise(lines: Sequence[RoundMetrics]) -> Summary:
    accuracies = [line.accuracy for line in lines]
    return Summary(
        rounds=len(lines),
        accuracy=accuracies[-1],
        accuracy_last10=sum(accuracies[-LAST:]) / len(accuracies[-LAST:]),
        accuracy_best=max(accuracies),
        samples=sum(line.samples for line in lines),
        bytes=sum(line.bytes for line in lines),
        seconds=sum(line.seconds for line in lines),
        evaluated_on="test",
        noise_rates={
            client: report[NOISE_RATE]
            for line in lines
            for client, report in line.reports.items()
            if NOISE_RATE in report
        },
    )


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        try:
            versions[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            versions[library] = "not installed"
    return versions
