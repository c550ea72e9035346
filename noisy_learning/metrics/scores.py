"""The scores of a set of predictions, as they are stored."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from pydantic import BaseModel, ConfigDict

MEASURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auroc": "AUROC",
    "majority_accuracy": "Majority accuracy",
    "calibration_error": "Calibration error",
}
CLASS_MEASURES = {
    "recall": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "auroc": "AUROC",
}


class ClassScores(BaseModel):
    """One class against the rest. A score is None where no sample can show it."""

    model_config = ConfigDict(frozen=True)

    support: int
    recall: float | None  # its sensitivity
    specificity: float | None
    precision: float | None
    auroc: float | None


class Scores(BaseModel):
    """Means over classes take only those that are present. An old run has `accuracy` alone."""

    model_config = ConfigDict(frozen=True)

    accuracy: float
    balanced_accuracy: float | None = None
    auroc: float | None = None
    majority_accuracy: float | None = None  # of always answering the commonest label
    calibration_error: float | None = None
    per_class: dict[str, ClassScores] = {}
    confusion: list[list[int]] | None = None  # labels down and predictions across, as `per_class`

    @property
    def size(self) -> int:
        return sum(each.support for each in self.per_class.values())

    @property
    def majority_class(self) -> str:
        return max(self.per_class, key=lambda name: self.per_class[name].support)


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def mean_scores(every: Sequence[Scores]) -> Scores:
    """The mean scores of several models on the same samples."""

    def means(parts: Sequence[BaseModel], names: Iterable[str]) -> dict[str, float | None]:
        return {name: mean_of_known(getattr(each, name) for each in parts) for name in names}

    per_class = {
        name: first.model_copy(update=means([s.per_class[name] for s in every], CLASS_MEASURES))
        for name, first in every[0].per_class.items()
    }
    return Scores.model_validate(means(every, MEASURES) | {"per_class": per_class})
