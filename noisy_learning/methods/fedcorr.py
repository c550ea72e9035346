"""From "FedCorr: Multi-Stage Federated Learning for Label Noise Correction"."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import Arrays, ArraySpec
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.methods.base import Method, Moment, Progress, State, Summaries
from noisy_learning.methods.helpers import reports
from noisy_learning.methods.helpers.intrinsic_dimension import mean_intrinsic_dimension
from noisy_learning.methods.helpers.mixing import cross_entropies, mixup_loss
from noisy_learning.methods.helpers.mixtures import fit_two_peaks
from noisy_learning.methods.helpers.reports import FALLBACK, HUGE, NOISE_RATE, NOISY, latest
from noisy_learning.methods.helpers.schedules import rounds_in, warm_up_rounds
from noisy_learning.methods.helpers.specs import shares

LID, HIGH_SHARE, RELABELLED = "lid", "high_loss_share", "relabelled"  # reported
LID_TOTALS = "lid_totals"  # at the server: the sum and count of a client's reports
LABELS, RANKING, SETTLED = "labels", "ranking", "settled"  # at a client


class Stage(Enum):
    SORTING = auto()
    CLEAN_ONLY = auto()
    EVERYONE = auto()


class FedCorr(Method):
    class Options(BaseOptions):
        sorting: float = Field(0.05, ge=0, le=1, description="Share of the rounds in stage 1.")
        clean_only: float = Field(0.5, ge=0, le=1, description="Share of the rounds in stage 2.")
        mixup: float = Field(1.0, ge=0, description="Mixup's alpha in stage 1; 0 is off.")
        later_mixup: float = Field(0.0, ge=0, description="The same in stages 2 and 3.")
        beta: float = Field(5.0, ge=0, description="The weight of the proximal term in stage 1.")
        neighbours: int = Field(20, ge=2, description="For the intrinsic dimension.")
        min_gap: float = Field(
            0.2, ge=0, description="By what share the noisy clients' dimension must be higher."
        )
        relabel_share: float = Field(0.5, ge=0, le=1, description="Of the suspects, in stage 1.")
        confidence: float = Field(0.5, ge=0, le=1, description="Needed to relabel a sample.")
        clean_up_to: float = Field(
            0.1, ge=0, le=1, description="The highest noise rate of a client in stage 2."
        )

        @model_validator(mode="after")
        def _stages_fit(self) -> Self:
            if self.sorting + self.clean_only > 1:
                raise ValueError("fedcorr's sorting and clean-only must add up to 1 or less")
            return self

    def refusal(self) -> str | None:
        if not self.setup.stepwise:
            return None
        return (
            f"fedcorr sorts clients by their locally trained models, and {self.setup.strategy} "
            "trains none. Use fedavg, weighted-fedavg or cycle."
        )

    def stage(self, progress: Progress) -> Stage:
        sorting = warm_up_rounds(self.options.sorting, progress)
        if progress.round <= sorting:
            return Stage.SORTING
        clean_only = progress.round <= sorting + rounds_in(self.options.clean_only, progress)
        return Stage.CLEAN_ONLY if clean_only else Stage.EVERYONE

    def prepare(self, model: nn.Module, samples: Samples, state: State, moment: Moment) -> State:
        rate = _told_rate(moment)
        if moment.epoch > 0 or SETTLED in state or not rate:
            return state
        if self.stage(moment) is Stage.EVERYONE and rate > self.options.clean_up_to:
            suspects = torch.arange(len(samples), device=samples.device)
            done = {SETTLED: torch.tensor(True)}
        elif RANKING in state:  # the verdict on the last visit arrives with this one
            count = int(self.options.relabel_share * rate * len(samples))
            suspects, done = state[RANKING][:count], {}
        else:
            return state
        labels = state.get(LABELS, samples.labels).clone()
        if len(suspects):
            confidence, classes = samples.logits(model, suspects).softmax(1).max(1)
            sure = confidence > self.options.confidence
            labels[suspects] = torch.where(sure, classes, labels[suspects])
        return {LABELS: labels} | done

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        labels = state[LABELS][batch.indices] if LABELS in state else batch.labels
        if self.stage(moment) is not Stage.SORTING:
            return mixup_loss(model, batch.inputs, labels, self.options.later_mixup, moment)
        loss = mixup_loss(model, batch.inputs, labels, self.options.mixup, moment)
        if pull := self.options.beta * _told_rate(moment):
            loss = loss + pull * _distance(model, moment.global_model())
        return loss

    def summarise(
        self, model: nn.Module, samples: Samples, state: State, moment: Moment
    ) -> tuple[State, Arrays]:
        labels = state.get(LABELS, samples.labels)
        summary = {RELABELLED: (labels != samples.labels).double().mean().cpu().numpy()}
        if NOISE_RATE in moment.advice:
            summary[NOISE_RATE] = moment.advice[NOISE_RATE]
        if self.stage(moment) is not Stage.SORTING:
            return state, summary
        logits = samples.logits(model)
        losses = cross_entropies(logits, labels)
        peaks = fit_two_peaks(losses)
        share = 0.0 if peaks is None else float(peaks.is_high(losses).double().mean())
        summary |= {HIGH_SHARE: np.array(share), FALLBACK: np.array(peaks is None)}
        if lid := mean_intrinsic_dimension(logits.softmax(1), self.options.neighbours):
            summary[LID] = np.array(lid)
        return state | {RANKING: losses.argsort(descending=True, stable=True)}, summary

    def summary_spec(self) -> Mapping[str, ArraySpec]:
        lid = ArraySpec(low=0, high=HUGE)
        return shares(RELABELLED, NOISE_RATE, HIGH_SHARE, FALLBACK) | {LID: lid}

    def advise(
        self, summaries: Summaries, sizes: Mapping[str, int], memory: Arrays, progress: Progress
    ) -> Arrays:
        if self.stage(progress) is not Stage.SORTING:
            return memory
        before = latest(LID_TOTALS, memory)
        totals = {
            client: {LID_TOTALS: before.get(client, 0.0) + np.array([summary[LID], 1.0])}
            for client, summary in summaries.items()
            if LID in summary and HIGH_SHARE in summary
        }
        memory = reports.remember(
            LID_TOTALS, totals, reports.remember(HIGH_SHARE, summaries, memory)
        )
        # A mean, as a running sum would make the clients that are sampled most look noisy.
        means = {c: total / count for c, (total, count) in latest(LID_TOTALS, memory).items()}
        lids = np.array(list(means.values()))
        noisy = reports.high_group(lids[:, None])
        least_ratio = 1 + self.options.min_gap
        if noisy is not None and lids[noisy].mean() < least_ratio * lids[~noisy].mean():
            noisy = None
        return memory | reports.verdicts(list(means), noisy)

    def advice(self, client: str, memory: Arrays) -> Arrays:
        if memory.get(FALLBACK, True) or f"{NOISY}.{client}" not in memory:
            return {}
        rate = memory[f"{HIGH_SHARE}.{client}"] * memory[f"{NOISY}.{client}"]
        return {NOISE_RATE: rate.reshape(())}

    def select(self, clients: list[str], memory: Arrays, progress: Progress) -> list[str]:
        if self.stage(progress) is not Stage.CLEAN_ONLY:
            return clients
        rates = {client: self.advice(client, memory).get(NOISE_RATE, 0.0) for client in clients}
        return [c for c in clients if rates[c] <= self.options.clean_up_to] or clients


def _told_rate(moment: Moment) -> float:
    return float(moment.advice.get(NOISE_RATE, 0.0))


def _distance(model: nn.Module, anchor: nn.Module) -> Tensor:
    pairs = zip(model.parameters(), anchor.parameters(), strict=True)
    # Torch's norm has gradient 0 at 0, where a round starts; a square root's would be NaN.
    norms = [torch.linalg.vector_norm(own - other.detach()) for own, other in pairs]
    distance: Tensor = torch.linalg.vector_norm(torch.stack(norms))
    return distance
