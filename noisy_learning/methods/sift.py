"""Sift: each client learns how its own labels go wrong, and trains on what they really imply."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import Arrays, ArraySpec
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.label_quality.skill import agreement, skill_of, wrong_share
from noisy_learning.methods.base import Method, Moment, Progress, State, Summaries
from noisy_learning.methods.helpers import preconditioning
from noisy_learning.methods.helpers.preconditioning import InputMoments, layers_of, tuning_for
from noisy_learning.methods.helpers.reports import HUGE, NOISE_RATE, latest, remember
from noisy_learning.methods.helpers.schedules import warm_up_rounds

COUNTS = "counts"  # a client's samples, by estimated class and given label; it stays there
CLASS_SIZES = "class_sizes"  # its row sums going up, and the federation's totals coming down
AGREEING = "agreeing"  # how many labels the model agrees with; see `agreement`
SKILL = "skill"  # the best so far, since memorising makes a model look worse than it is
EVIDENCE = "evidence"  # log P(this client, label | class) plus a constant, by label and class
PRESENCE = "presence"  # log P(this client | class)
EVENNESS = "evenness"  # 1 if what it trains on holds all classes alike, and 0 if only a few
MOMENTS = "moments"  # of each layer's inputs: the client's own, and the sum coming down
EVERYONE = "everyone"  # whether all clients took part in the round of that sum
PRECONDITIONER = "preconditioner"  # one for each layer

AVERAGING = ("weighted-fedavg", "fedavg", "local")  # the last is the baseline for the first
DOUBT = 0.01  # the share of each label that is left open to every class
ABSENT_CLASS = 0.2  # the presence of a class that a client lacks, against an even mix
RULED_OUT = -1e4  # finite, so that it can be interpolated
SCARCE = 0.25  # a class's size elsewhere, against the samples here that carry its label
SCARCE_VOTE = 1.25  # what such a label counts in a vote
FEWEST_PROBED_A_CLASS = 50
FIRST_PROBE = 512  # samples for a client's own moments
SURENESS = 6  # in a short run, the power of its confidence by which a prediction counts
SHORT_RUNS = (10, 30)  # planned passes, over which fast steps give way to slow ones
SHARPEN_FROM = 0.3  # share of the training
TRUSTED_SKILLS = (0.68, 0.8)  # over which the model comes to overrule labels
EVEN_MIXES = (0.6, 0.9)  # the effective share of the classes, over which evenness rises


class Sift(Method):
    advises_from_sums = True

    class Options(BaseOptions):
        warm_up: float = Field(
            0.2, ge=0, le=1, description="Share of the rounds that trust labels."
        )
        anchor: float = Field(0.05, ge=0, le=1, description="Share of each label taken as given.")
        majority: bool = Field(True, description="Assume that a class's commonest label is right.")
        cautious: bool = Field(True, description="Let only a skilled model overrule labels.")
        sharpen: float = Field(1.5, ge=0, description="Extra weight of the prediction at the end.")
        probe: int = Field(2000, ge=1, description="Samples that a client counts in each round.")
        precondition: bool = Field(True, description="Under FedAvg, scale steps by pooled inputs.")
        merge: bool = Field(True, description="With that, weigh updates by each client's inputs.")

    def defaults(self) -> Mapping[str, Any]:
        averaging = 0.99 if self.setup.stepwise else 0.0
        return {"lr": 0.05, "lr-schedule": "cosine", "weight-averaging": averaging}

    def prepare(self, model: nn.Module, samples: Samples, state: State, moment: Moment) -> State:
        if moment.epoch > 0:
            return state
        if COUNTS in state and CLASS_SIZES in moment.advice:
            totals = torch.tensor(moment.advice[CLASS_SIZES], device=samples.device)
            shares = state[COUNTS] / totals[:, None].clamp_min(1)
            kept = {COUNTS: state[COUNTS]}
        else:
            shares, kept = (self._label_counts(samples) + 1e-3).diag(), {}
        shares = shares / shares.sum()
        # Local epochs must not unlearn the classes that only others hold. Steps pool them anyway.
        presence = shares.sum(1) + ABSENT_CLASS / self.setup.classes
        presence = torch.zeros_like(presence) if self.setup.stepwise else presence.log()
        evidence = shares.T.log().clamp_min(RULED_OUT).contiguous()
        if (moments := self._moments_to_step_by(model, samples, moment)) is not None:
            tuning = tuning_for(self._speed(moment))
            matrices = preconditioning.preconditioners(layers_of(model), moments, tuning)
            kept |= {f"{PRECONDITIONER}.{k}": matrix for k, matrix in enumerate(matrices)}
            kept |= {MOMENTS: state[MOMENTS]} if MOMENTS in state else {}
        return kept | {EVIDENCE: evidence, PRESENCE: presence, EVENNESS: _evenness(presence)}

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        logits, trust = model(batch.inputs), self._trust(moment)
        # Leaning on the model stops it memorising, but would fix its mistakes if begun early.
        lateness = max(0, moment.t - SHARPEN_FROM) / (1 - SHARPEN_FROM)
        power = 1 + self.options.sharpen * lateness * trust
        evidence, evenness = state[EVIDENCE][batch.labels], state[EVENNESS]
        opinion = logits.detach()
        sharpened = evidence.add(opinion, alpha=power).add(state[PRESENCE], alpha=power - 1)
        # Local epochs on a few classes drift towards them, and sharpening would feed that drift.
        target = (evidence + opinion).lerp(sharpened, evenness).softmax(1)
        if trust < 1:
            # The same drift keeps the skill low until labels are overruled, so it is no bar there.
            given = torch.zeros_like(target).scatter_(1, batch.labels[:, None], 1)
            target = target.lerp(given, (1 - trust) * evenness)
        return nn.functional.cross_entropy(logits + state[PRESENCE], target)

    def adjust_gradient(self, model: nn.Module, state: State, moment: Moment) -> None:
        if matrices := [each for name, each in state.items() if name.startswith(PRECONDITIONER)]:
            tuning = tuning_for(self._speed(moment))
            preconditioning.precondition(layers_of(model), matrices, tuning)

    def adjust_update(self, model: nn.Module, state: State, moment: Moment) -> None:
        # A client that is not in the sum would take more than the whole of it.
        if self.options.merge and moment.advice.get(EVERYONE) and MOMENTS in state:
            pooled = torch.tensor(moment.advice[MOMENTS], device=state[MOMENTS].device)
            layers, starts = layers_of(model), layers_of(moment.global_model())
            tuning = tuning_for(self._speed(moment))
            preconditioning.weigh_update(layers, starts, state[MOMENTS], pooled, tuning)

    def summarise(
        self, model: nn.Module, samples: Samples, state: State, moment: Moment
    ) -> tuple[State, Arrays]:
        classes, is_last = self.setup.classes, moment.round >= moment.rounds
        probe = max(self.options.probe, FEWEST_PROBED_A_CLASS * classes)
        indices = torch.randperm(len(samples))[: None if is_last else probe].to(samples.device)
        logits, kept = self._probed(moment.global_model(), samples, indices)
        labels = samples.labels[indices]
        agreeing = agreement(logits, labels)
        summary = {AGREEING: agreeing * len(samples)}
        if MOMENTS in kept:
            weight = 1 if self.setup.strategy == "fedavg" else len(samples)
            summary[MOMENTS] = (kept[MOMENTS] * weight).cpu().numpy()
        # Under a round strategy the global model is the one from before this round's training.
        rounds_trained = moment.round - (not self.setup.stepwise)
        if rounds_trained < warm_up_rounds(self.options.warm_up, moment):
            return kept, summary

        seen = label_table(logits, labels, SURENESS * self._speed(moment))
        others = self._at_other_clients(state, moment, len(indices) / len(samples))
        counts = by_majority(seen, others) if self.options.majority else seen
        labelled = self._label_counts(samples)
        counts = (counts * len(samples) / len(indices)).lerp(labelled.diag(), self.options.anchor)
        counts = counts + DOUBT * labelled / classes + 1e-3
        rate = wrong_share(agreeing, float(moment.advice.get(SKILL, 1)))
        summary |= {CLASS_SIZES: counts.sum(1).cpu().numpy(), NOISE_RATE: np.array(rate)}
        return kept | {COUNTS: counts}, summary

    def summary_spec(self) -> Mapping[str, ArraySpec]:
        moments = ArraySpec((self._moment_count,), "float32", -HUGE, HUGE)
        return {
            **({MOMENTS: moments} if self._moment_count else {}),
            NOISE_RATE: ArraySpec(low=0, high=1),
            AGREEING: ArraySpec((4,), "float64", 0, HUGE),
            CLASS_SIZES: ArraySpec((self.setup.classes,), "float32", 0, HUGE),
        }

    def advise(
        self, summaries: Summaries, sizes: Mapping[str, int], memory: Arrays, progress: Progress
    ) -> Arrays:
        memory = remember(AGREEING, summaries, remember(CLASS_SIZES, summaries, memory))
        if by_client := latest(CLASS_SIZES, memory):
            memory[CLASS_SIZES] = np.sum(list(by_client.values()), axis=0)
        if by_client := latest(AGREEING, memory):
            now = skill_of(np.sum(list(by_client.values()), axis=0))
            memory[SKILL] = np.array(max(now, memory.get(SKILL, 0.0)), np.float64)
        # They describe one model, so unlike the counts they last for one round.
        memory = {name: each for name, each in memory.items() if name not in (MOMENTS, EVERYONE)}
        if sent := [own for own in summaries.values() if MOMENTS in own and self._moment_count]:
            memory[MOMENTS] = np.sum([own[MOMENTS] for own in sent], axis=0)
            counted = sum(own[AGREEING][0] for own in summaries.values() if AGREEING in own)
            memory[EVERYONE] = np.array(round(counted) >= sum(sizes.values()))
        return memory

    def advice(self, client: str, memory: Arrays) -> Arrays:
        told = CLASS_SIZES, SKILL, MOMENTS, EVERYONE
        return {name: array for name, array in memory.items() if name in told}

    @cached_property
    def _moment_count(self) -> int:
        """0 where nothing is preconditioned."""
        if not (self.options.precondition and self.setup.strategy in AVERAGING):
            return 0
        with torch.random.fork_rng(devices=[]):  # building a model draws numbers
            return preconditioning.moment_count(layers_of(self.setup.architecture()))

    def _speed(self, moment: Moment) -> float:
        """1 in a short run, whose model must learn fast, and 0 where that would memorise."""
        passes = moment.rounds * self.setup.local_epochs
        return float(np.interp(passes, SHORT_RUNS, (1, 0))) if self._moment_count else 0.0

    def _moments_to_step_by(
        self, model: nn.Module, samples: Samples, moment: Moment
    ) -> Tensor | None:
        """The pooled ones, or in a short run the client's own until there are any."""
        if MOMENTS in moment.advice:
            return torch.tensor(moment.advice[MOMENTS], device=samples.device)
        if not self._speed(moment):
            return None
        indices = torch.randperm(len(samples))[:FIRST_PROBE].to(samples.device)
        return self._probed(model, samples, indices)[1].get(MOMENTS)

    def _probed(self, model: nn.Module, samples: Samples, indices: Tensor) -> tuple[Tensor, State]:
        """The logits, and from the same pass the moments, if they are wanted."""
        if not self._moment_count or len(indices) < preconditioning.FEWEST_SAMPLES:
            return samples.logits(model, indices), {}
        with InputMoments(layers_of(model)) as moments:
            logits = samples.logits(model, indices)
        return logits, {MOMENTS: moments.packed()}

    def _at_other_clients(self, state: State, moment: Moment, probed: float) -> Tensor | None:
        """Their class sizes, on the scale of a probe of this share."""
        is_known = COUNTS in state and CLASS_SIZES in moment.advice
        if not is_known or self.setup.strategy not in AVERAGING:
            return None
        totals = torch.tensor(moment.advice[CLASS_SIZES], device=state[COUNTS].device)
        return (totals - state[COUNTS].sum(1)) * probed

    def _trust(self, moment: Moment) -> float:
        """A weak model's mistakes look like wrong labels, and it must not learn them."""
        skill = float(moment.advice.get(SKILL, 1)) if self.options.cautious else 1
        return float(np.interp(skill, TRUSTED_SKILLS, (0, 1)))

    def _label_counts(self, samples: Samples) -> Tensor:
        return samples.labels.bincount(minlength=self.setup.classes).float()


def _evenness(presence: Tensor) -> Tensor:
    effective: Tensor = torch.special.entr(presence.softmax(0)).sum().exp() / len(presence)
    low, high = EVEN_MIXES
    return ((effective - low) / (high - low)).clamp(0, 1)


def label_table(logits: Tensor, labels: Tensor, sureness: float) -> Tensor:
    """Count predicted classes against labels. In each class, sure predictions count for more.

    Where the model hesitates, a label that differs is more often right than a sign of noise.
    """
    classes = logits.shape[1]
    pairs = logits.argmax(1) * classes + labels
    seen = pairs.bincount(minlength=classes**2).view(classes, classes).float()
    if not sureness:
        return seen
    weights = logits.float().softmax(1).amax(1) ** sureness
    sure = weights.new_zeros(classes**2).index_add_(0, pairs, weights).view(classes, classes)
    return nn.functional.normalize(sure, p=1, eps=1e-30) * seen.sum(1, keepdim=True)


def by_majority(counts: Tensor, others: Tensor | None = None) -> Tensor:
    """Make every class's own label its commonest, so that a model's mistake cannot confirm itself.

    Samples that are predicted as one class, but clearly labelled as another, move to that one.
    Given the class sizes at the `others`, a close vote goes to a class that has no other samples.
    """
    votes = counts
    if others is not None:
        predicted = counts.sum(1)
        elsewhere = others + predicted - predicted.diag()  # for each row, by class
        votes = counts.where(elsewhere >= SCARCE * counts, SCARCE_VOTE * counts)
    most, label = votes.max(1)
    own = votes.diagonal()
    is_clear = most - own > (most + own).sqrt()  # by one standard deviation
    target = torch.where(is_clear, label, torch.arange(len(counts), device=counts.device))
    moved = torch.zeros_like(counts).index_add_(0, target, counts)
    return moved.minimum(moved.diagonal()[:, None])
