"""From "FedNoRo: Towards Noise-Robust Federated Learning by Addressing Class Imbalance and Label
Noise Heterogeneity".
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from noisy_learning.arrays import Arrays, ArraySpec
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.methods.base import Moment, Progress, State, Summaries
from noisy_learning.methods.helpers import mixing, reports
from noisy_learning.methods.helpers.mixtures import Floats
from noisy_learning.methods.helpers.reports import HUGE, NOISY, Flags, latest
from noisy_learning.methods.helpers.schedules import ramp, rounds_in, warm_up_rounds
from noisy_learning.methods.logit_adjust import LogitAdjustment

CLASS_LOSSES = "class_losses"
REPORTED = "reported"
MISSING = -1.0  # no loss is negative, and a summary may hold no NaN
FEWEST_IN_CLASS = 3  # the mean over fewer would give away a sample's loss


class FedNoRo(LogitAdjustment):
    class Options(LogitAdjustment.Options):
        warm_up: float = Field(0.1, ge=0, le=1, description="Share of the rounds before sorting.")
        ramp_start: float | None = Field(
            None, ge=0, le=1, description="Share of the rounds until distillation rises."
        )
        ramp_end: float = Field(
            0.49, ge=0, le=1, description="Share of the rounds until distillation is at its full."
        )
        distillation: float = Field(0.8, ge=0, le=1, description="Its full weight in the loss.")
        temperature: float = Field(0.8, ge=1e-6, description="Of the global model's predictions.")
        min_gap: float = Field(
            0.25, ge=0, description="By how much the noisy clients' mean loss must be higher."
        )

    def distillation_weight(self, progress: Progress) -> float:
        start = warm_up_rounds(self.options.warm_up, progress)
        if self.options.ramp_start is not None:
            start = rounds_in(self.options.ramp_start, progress)
        risen = ramp(progress, start, rounds_in(self.options.ramp_end, progress))
        return float(self.options.distillation * math.exp(-5 * (1 - risen) ** 2))

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        if NOISY not in moment.advice:
            return super().loss(model, batch, state, moment)
        inputs = batch.inputs
        labels = nn.functional.one_hot(batch.labels, self.setup.classes).float()
        if self.options.mixup:
            share = mixing.draw_share(self.options.mixup, moment)
            partners = mixing.draw_partners(batch.labels)
            inputs, labels = (mixing.blend(values, partners, share) for values in (inputs, labels))
        with torch.no_grad():
            taught = (moment.global_model()(inputs) / self.options.temperature).softmax(1)
        log_predictions = self.adjusted(model(inputs), state).log_softmax(1)
        given = -(labels * log_predictions).sum(1).mean()
        distilled = nn.functional.kl_div(log_predictions, taught, reduction="batchmean")
        return torch.lerp(given, distilled, self.distillation_weight(moment))

    def summarise(
        self, model: nn.Module, samples: Samples, state: State, moment: Moment
    ) -> tuple[State, Arrays]:
        state, summary = super().summarise(model, samples, state, moment)
        is_warming_up = moment.round <= warm_up_rounds(self.options.warm_up, moment)
        if REPORTED in moment.advice or is_warming_up:
            return state, summary
        losses = mixing.cross_entropies(samples.logits(moment.global_model()), samples.labels)
        labels, classes = samples.labels.cpu().numpy(), self.setup.classes
        counts = np.bincount(labels, minlength=classes)
        means = np.bincount(labels, losses.cpu().numpy(), classes) / np.maximum(counts, 1)
        return state, summary | {CLASS_LOSSES: np.where(counts < FEWEST_IN_CLASS, MISSING, means)}

    def summary_spec(self) -> Mapping[str, ArraySpec]:
        by_class = ArraySpec((self.setup.classes,), "float64", MISSING, HUGE)
        return {**super().summary_spec(), CLASS_LOSSES: by_class}

    def advise(
        self, summaries: Summaries, sizes: Mapping[str, int], memory: Arrays, progress: Progress
    ) -> Arrays:
        if not any(CLASS_LOSSES in summary for summary in summaries.values()):
            return memory
        memory = reports.remember(CLASS_LOSSES, summaries, memory)
        rows = {c: row for c, row in latest(CLASS_LOSSES, memory).items() if row.max() > MISSING}
        noisy = find_noisy(np.stack(list(rows.values())), self.options.min_gap) if rows else None
        return memory | reports.verdicts(list(rows), noisy)

    def advice(self, client: str, memory: Arrays) -> Arrays:
        facts = {REPORTED: f"{CLASS_LOSSES}.{client}" in memory}
        facts[NOISY] = bool(memory.get(f"{NOISY}.{client}", False))
        return {name: np.array(True) for name, holds in facts.items() if holds}

    def weigh(
        self,
        weights: Mapping[str, float],
        parameters: Mapping[str, list[np.ndarray]],
        memory: Arrays,
        progress: Progress,
    ) -> Mapping[str, float]:
        noisy = {client for client, flag in latest(NOISY, memory).items() if flag}
        clean = [tensors for client, tensors in parameters.items() if client not in noisy]
        distances = {
            client: min((_distance(tensors, other) for other in clean), default=0.0)
            for client, tensors in parameters.items()
            if client in noisy
        }
        farthest = max(distances.values(), default=0.0) or 1.0
        return {c: w * math.exp(-distances.get(c, 0.0) / farthest) for c, w in weights.items()}


def find_noisy(class_losses: Floats, min_gap: float) -> Flags | None:
    """Split the rows, one a client. None unless the two groups' losses lie `min_gap` apart."""
    held = class_losses > MISSING
    lowest = np.where(held, class_losses, np.inf).min(0)
    excess = np.where(held, class_losses - lowest, 0.0)
    spans = excess.max(0)
    noisy = reports.high_group(excess / np.where(spans > 0, spans, 1.0))
    if noisy is None:
        return None
    by_client = excess.sum(1) / held.sum(1)
    return noisy if by_client[noisy].mean() - by_client[~noisy].mean() >= min_gap else None


def _distance(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    # Not `np.linalg.norm`, whose last bits depend on how many threads BLAS has.
    pairs = zip(first, second, strict=True)
    return sum(math.sqrt(np.square(a - b).sum(dtype=np.float64)) for a, b in pairs)
