"""The JSON that a run folder holds."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from fed_protocol.run_files import RunConfig
from noisy_data.manifest import Manifest

__all__ = ["RoundMetrics", "RunConfig", "Summary", "summarise"]

LAST = 10
NOISE_RATE = "noise_rate"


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
