"""From "Co-teaching: Robust Training of Deep Neural Networks with Extremely Noisy Labels"."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import Arrays, ArraySpec
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.methods.base import Method, Moment, Progress, State, Summaries
from noisy_learning.methods.helpers import reports
from noisy_learning.methods.helpers.mixing import cross_entropies
from noisy_learning.methods.helpers.mixtures import fit_two_peaks
from noisy_learning.methods.helpers.reports import FALLBACK, NOISE_RATE
from noisy_learning.methods.helpers.schedules import ramp, rounds_in
from noisy_learning.methods.helpers.specs import shares

FORGET_RATE = "forget_rate"


class Pair(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.first(inputs) + self.second(inputs)
        return logits


class CoTeaching(Method):
    class Options(BaseOptions):
        forget_rate: float | None = Field(
            None, ge=0, lt=1, description="The share of a batch to drop. Estimated if not set."
        )
        ramp: float = Field(0.05, ge=0, le=1, description="Share of the rounds to reach that rate.")
        exponent: float = Field(1.0, gt=0, description="The ramp heads for the rate to this power.")

    def build(self, make_model: Callable[[], nn.Module]) -> nn.Module:
        return Pair(make_model(), make_model())

    def forget_rate(self, moment: Moment) -> float:
        full: float | None = self.options.forget_rate
        if full is None:
            full = float(moment.advice.get(FORGET_RATE, 0.0))
        rounds = max(2, rounds_in(self.options.ramp, moment))  # the first round drops nothing
        if moment.round > rounds:
            return full
        return math.pow(full, self.options.exponent) * ramp(moment, 0, rounds - 1)

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        keep = max(1, math.floor(round((1 - self.forget_rate(moment)) * len(batch), 9)))
        first, second = (cross_entropies(n(batch.inputs), batch.labels) for n in model.children())
        total = first[_smallest(second, keep)].mean() + second[_smallest(first, keep)].mean()
        # The value is the mean of the two, but each network needs the gradient of its whole loss.
        return total - total.detach() / 2

    def summarise(
        self, model: nn.Module, samples: Samples, state: State, moment: Moment
    ) -> tuple[State, Arrays]:
        summary = {FORGET_RATE: np.array(self.forget_rate(moment))}
        if self.options.forget_rate is not None:
            return state, summary
        # The global pair has had less chance than the local one to memorise this shard.
        logits = samples.logits(moment.global_model()) / 2
        rate = estimate_noise_rate(logits, samples.labels)
        summary[NOISE_RATE] = np.array(rate or 0.0)
        return state, summary | {FALLBACK: np.array(rate is None)}

    def summary_spec(self) -> Mapping[str, ArraySpec]:
        return shares(FORGET_RATE, NOISE_RATE, FALLBACK)

    def advise(
        self, summaries: Summaries, sizes: Mapping[str, int], memory: Arrays, progress: Progress
    ) -> Arrays:
        memory = reports.remember(NOISE_RATE, summaries, memory)
        if rates := reports.latest(NOISE_RATE, memory):
            memory[FORGET_RATE] = reports.mean_by_size(rates, sizes).reshape(())
        return memory

    def advice(self, client: str, memory: Arrays) -> Arrays:
        return {FORGET_RATE: memory[FORGET_RATE]} if FORGET_RATE in memory else {}


def estimate_noise_rate(logits: Tensor, labels: Tensor) -> float | None:
    """The share of labels that have a high loss and that the model contradicts, if it can tell."""
    losses = cross_entropies(logits, labels)
    peaks = fit_two_peaks(losses)
    if peaks is None or not peaks.shows_learning(logits.shape[1]):
        return None
    return float((peaks.is_high(losses) & (logits.argmax(1) != labels)).float().mean())


def _smallest(losses: Tensor, count: int) -> Tensor:
    return losses.detach().argsort(stable=True)[:count]
