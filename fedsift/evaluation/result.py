"""What `evaluate` returns, and `--json` prints."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedsift.inference.decision import Threshold
from noisy_learning.metrics.scores import Scores

Interval = tuple[float, float]  # of 95%
Intervals = dict[str, Interval]  # by measure; one that the samples cannot show is left out
Verdict = Literal["helped", "hurt", "unclear"]


class Caution(BaseModel, frozen=True):
    kind: str
    message: str


class Joining(BaseModel, frozen=True):
    """The run's model against the same recipe on the client's shard alone."""

    alone: Scores
    trained_samples: int
    difference: dict[str, float]  # the run's score less the one alone
    intervals: Intervals  # of those differences
    judged_by: str  # the measure
    verdict: Verdict


class Evaluation(Scores):
    """A run's scores on one shard, with 95% bootstrap intervals."""

    shard: str
    evaluated_on: str
    samples: int
    groups: int | None  # what the bootstrap draws, if not samples
    intervals: Intervals
    class_intervals: dict[str, Intervals]
    calibrated_on: str | None
    calibration_floor: float  # the error that so few samples would show for a flawless model
    threshold: Threshold | None
    joining: Joining | None
    warnings: list[Caution] = []
    page: Path | None = None
