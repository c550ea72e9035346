"""From probabilities to a class: the likeliest one, or one that has reached its threshold."""

import numpy as np
from pydantic import BaseModel

from fed_protocol.run_format import RunConfig
from fedsift.inference.model import TrainedModel, calibration_of, folder_of
from fedsift_base.errors import InputError
from noisy_data.schema.names import listed, name_key
from noisy_data.schema.task import Ints
from noisy_learning.metrics.calibration import FEWEST_POSITIVES
from noisy_learning.metrics.counts import Doubles


class Threshold(BaseModel, frozen=True):
    """The class `positive` is predicted wherever its probability is at least `probability`."""

    positive: str
    sensitivity: float  # the one that was asked for
    probability: float

    def __str__(self) -> str:
        return (
            f"{self.positive!r} is predicted from a probability of {self.probability:.3g}, for a "
            f"sensitivity of {self.sensitivity:.1%}."
        )


def threshold_for(
    model: TrainedModel, sensitivity: float | None, positive: str | None
) -> Threshold | None:
    if sensitivity is None and positive is None:
        return None
    names, calibration = {name_key(name): name for name in model.classes}, calibration_of(model)
    if sensitivity is None:
        raise InputError("--positive needs a --sensitivity, such as 0.95.")
    if not 0 < sensitivity < 1:
        raise InputError(f"--sensitivity must lie between 0 and 1, like 0.95, not {sensitivity}.")
    if positive is None or (name := names.get(name_key(str(positive)))) is None:
        raise InputError(f"Pass --positive the class to find: one of {listed(model.classes)}.")
    if RunConfig.read(folder_of(model)).settings.get("epsilon"):
        raise InputError(
            "A run with --epsilon has no thresholds, as its budget went on training. Leave out "
            "--sensitivity, and choose a threshold for the probabilities on samples of your own."
        )
    if calibration.fitted_on is None:
        raise InputError(
            "This run has no thresholds: they need samples that its model has not seen. Import "
            "with --holdout 0.2 and run again, or use --model linear."
        )
    if not (known := calibration.thresholds.get(name)):
        raise InputError(
            f"This run has no thresholds for {name!r}: its clients sent counts of fewer than "
            f"{FEWEST_POSITIVES} unseen samples of it. Gather more, or raise --holdout."
        )
    levels = np.linspace(0, 1, len(known) + 2)[1:-1]
    if sensitivity > levels[-1] + 1e-9:
        raise InputError(f"This run has thresholds up to --sensitivity {levels[-1]:g}. Lower it.")
    probability = float(np.interp(sensitivity, levels, known))
    return Threshold(positive=name, sensitivity=sensitivity, probability=probability)


def decide(probabilities: Doubles, classes: tuple[str, ...], threshold: Threshold | None) -> Ints:
    """Under the threshold, a sample gets the likeliest of the other classes."""
    if threshold is not None:
        own, probabilities = classes.index(threshold.positive), probabilities.copy()
        is_reached = probabilities[:, own] >= threshold.probability
        probabilities[:, own] = np.where(is_reached, np.inf, -np.inf)
    return np.asarray(probabilities.argmax(1))
