"""From "FedDiv: Collaborative Noise Filtering for Federated Learning with Noisy Labels"."""

from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import Arrays, ArraySpec
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.methods.base import Method, Moment, Progress, State, Summaries
from noisy_learning.methods.helpers import mixing, reports
from noisy_learning.methods.helpers.mixing import PROBABILITY_FLOOR
from noisy_learning.methods.helpers.mixtures import TwoPeaks, fit_two_peaks
from noisy_learning.methods.helpers.schedules import warm_up_rounds
from noisy_learning.methods.helpers.specs import shares

MIXTURE = "mixture"  # a client's own
FILTER = "filter"  # the mean of all clients' mixtures
PREDICTED = "predicted"  # the classes that the global model finds at a client
COVERAGE = "coverage"  # the share of the classes that it finds anywhere
FEWEST_PREDICTIONS = 3
BIAS = "bias"  # the running mean of the local model's predictions
# For each sample, within one round, at a client that filters:
LABELS, CANDIDATES, GLOBAL_CLASSES, KEPT = "labels", "candidates", "global_classes", "kept"


class FedDiv(Method):
    class Options(BaseOptions):
        warm_up: float = Field(0.1, ge=0, le=1, description="Share of the rounds of plain mixup.")
        coverage: float = Field(
            1.0, ge=0, le=1, description="Warm up until the model predicts this share of classes."
        )
        mixup: float = Field(1.0, ge=0, description="Mixup's alpha; 0 is off.")
        eta: float = Field(1.0, ge=0, description="The weight of the class-balance penalty.")
        clean_below: float = Field(
            0.1, ge=0, le=1, description="A client with a lower noise rate keeps every label."
        )
        confidence: float = Field(0.75, ge=0, le=1, description="Needed to relabel a sample.")
        debias: float = Field(0.5, ge=0, description="How far the local class bias is removed.")
        bias_momentum: float = Field(0.2, ge=0, le=1, description="Of the running class bias.")

    def prepare(self, model: nn.Module, samples: Samples, state: State, moment: Moment) -> State:
        if FILTER not in moment.advice or (moment.epoch > 0 and CANDIDATES not in state):
            return state
        logits = samples.logits(model)
        if moment.epoch == 0:  # the model is still the global one
            state = self._filtered(logits, samples.labels, self._lasting(state, samples), moment)
        if CANDIDATES not in state:
            return state
        debiased = logits - self.options.debias * state[BIAS].clamp_min(PROBABILITY_FLOOR).log()
        kept = state[CANDIDATES] & (debiased.argmax(1) == state[GLOBAL_CLASSES])
        if moment.epoch == 0 and not kept.any():
            # The global model knows nothing of this shard yet, and would never get to learn it.
            return self._lasting(state, samples) | {reports.FALLBACK: torch.tensor(True)}
        return state | {KEPT: kept}

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        if FILTER not in moment.advice:
            return mixing.mixup_loss(model, batch.inputs, batch.labels, self.options.mixup, moment)
        labels, kept = batch.labels, torch.ones_like(batch.labels, dtype=torch.bool)
        if KEPT in state:
            labels, kept = state[LABELS][batch.indices], state[KEPT][batch.indices]
        share, partners = mixing.draw_share(self.options.mixup, moment), partners_among(kept)
        logits = model(mixing.blend(batch.inputs, partners, share))
        theirs, own = (mixing.cross_entropies(logits, y) for y in (labels[partners], labels))
        # Dropped samples weigh nothing, so the batch keeps its shape and the host need not wait.
        weights = kept / kept.sum().clamp_min(1)
        penalty: Tensor = self.options.eta * mixing.imbalance(weights @ logits.softmax(1))
        return weights @ torch.lerp(theirs, own, share) + kept.any() * penalty

    def summarise(
        self, model: nn.Module, samples: Samples, state: State, moment: Moment
    ) -> tuple[State, Arrays]:
        if moment.round < warm_up_rounds(self.options.warm_up, moment):
            return state, {}
        logits, summary = samples.logits(model), reports.single_numbers(state)
        if KEPT in state:
            summary[KEPT] = state[KEPT].float().mean().cpu().numpy()
        start = TwoPeaks(*moment.advice[FILTER]) if FILTER in moment.advice else None
        if start is None:
            classes = samples.logits(moment.global_model()).argmax(1)
            counts = classes.bincount(minlength=self.setup.classes)
            summary[PREDICTED] = (counts >= FEWEST_PREDICTIONS).cpu().numpy()
        peaks = fit_two_peaks(mixing.cross_entropies(logits, samples.labels), start)
        usable = peaks is not None and peaks.shows_learning(self.setup.classes)
        if peaks is not None and usable:
            summary[MIXTURE] = peaks.as_array()
        summary[reports.FALLBACK] = np.array(not usable or reports.FALLBACK in state)
        bias = self._lasting(state, samples)[BIAS]
        return {BIAS: logits.softmax(1).mean(0).lerp(bias, self.options.bias_momentum)}, summary

    def summary_spec(self) -> Mapping[str, ArraySpec]:
        return shares(reports.NOISE_RATE, KEPT, reports.FALLBACK) | {
            MIXTURE: ArraySpec((3, 2), "float64", 0, reports.HUGE),
            PREDICTED: ArraySpec((self.setup.classes,), "bool"),
        }

    def advise(
        self, summaries: Summaries, sizes: Mapping[str, int], memory: Arrays, progress: Progress
    ) -> Arrays:
        was_filtering = FILTER in memory
        # A client that found no mixture withdraws its last: a stale filter can stall training.
        outdated = {FILTER, *(f"{MIXTURE}.{client}" for client in summaries)}
        memory = {name: array for name, array in memory.items() if name not in outdated}
        for name in (MIXTURE, PREDICTED):
            memory = reports.remember(name, summaries, memory)
        mixtures, predicted = reports.latest(MIXTURE, memory), reports.latest(PREDICTED, memory)
        if not mixtures:
            return memory
        # Only samples of predicted classes pass the filter, so any other class would be lost.
        memory[COVERAGE] = np.array(np.any(list(predicted.values()), axis=0).mean())
        if was_filtering or memory[COVERAGE] >= self.options.coverage:
            memory[FILTER] = reports.mean_by_size(mixtures, sizes)
        return memory

    def advice(self, client: str, memory: Arrays) -> Arrays:
        return {name: array for name, array in memory.items() if name == FILTER}

    def _lasting(self, state: State, samples: Samples) -> State:
        classes = self.setup.classes
        return {BIAS: state.get(BIAS, torch.full((classes,), 1 / classes, device=samples.device))}

    def _filtered(self, logits: Tensor, labels: Tensor, state: State, moment: Moment) -> State:
        flagged = TwoPeaks(*moment.advice[FILTER]).is_high(mixing.cross_entropies(logits, labels))
        rate = flagged.double().mean()
        state = state | {reports.NOISE_RATE: rate}
        if rate < self.options.clean_below:
            return state
        confidence, classes = logits.softmax(1).max(1)
        return state | {
            LABELS: torch.where(flagged, classes, labels),
            CANDIDATES: ~flagged | (confidence >= self.options.confidence),
            GLOBAL_CLASSES: classes,
        }


def partners_among(kept: Tensor) -> Tensor:
    """Pair the kept samples by a random permutation of themselves. The rest get any partner."""
    shuffled = mixing.draw_partners(kept)
    kept_first = shuffled[(~kept[shuffled]).int().argsort(stable=True)]
    return kept_first[(kept.cumsum(0) - 1).clamp_min(0)]
