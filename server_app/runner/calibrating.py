"""Calibrating the final model at the clients, on samples that it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fed_protocol import messages as m
from fed_protocol.operations import Operation
from fed_protocol.run_format import HOLDOUT, LEAVE_ONE_OUT, Calibration
from fed_protocol.score_operations import Temperature, Thresholds
from noisy_learning.arrays import Arrays
from noisy_learning.linear.noise import HAS_SIGNAL
from noisy_learning.linear.server import noise_counts
from noisy_learning.metrics import calibration
from strategies.engine.base import FinalModel

Total = Callable[[Operation, Any, Sequence[m.Client]], Arrays | None]


def calibrate(
    model: FinalModel, classes: Sequence[str], clients: Sequence[m.Client], total: Total
) -> Calibration:
    """A model that has no such samples is left as it is."""
    if HAS_SIGNAL in model.audit:  # a private head has chosen its temperature
        return Calibration(fitted_on=LEAVE_ONE_OUT)
    if model.removal:
        noise = {"mistakes": calibration.counted_mistakes(noise_counts(model.audit))}
        request = Temperature.Request(noise, head=model.removal)
    elif clients := [client for client in clients if client.facts.holdout]:
        noise = {"mistakes": calibration.uniform_mistakes(len(classes))}
        request = Temperature.Request(noise, arrays=model.weights)
    else:
        return Calibration()
    if not (losses := total(Temperature(), request, clients)):
        return Calibration()
    temperature, rate = (1.0, 0.0) if model.is_exact else calibration.fit(losses["sums"])
    request = replace(request, temperature=temperature, noise_rate=rate)
    counts = total(Thresholds(), request, clients)
    by_class = zip(classes, counts["sums"], strict=True) if counts else ()
    return Calibration(
        fitted_on=LEAVE_ONE_OUT if model.removal else HOLDOUT,
        temperature=temperature,
        noise_rate=rate,
        thresholds={name: own for name, row in by_class if (own := calibration.thresholds(row))},
    )
