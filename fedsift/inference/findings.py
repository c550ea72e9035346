"""An audit of one shard, in the user's own names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
import torch

from fedsift.inference.leave_one_out import leave_one_out
from fedsift.inference.model import TrainedModel, task_of
from fedsift.inference.network_audit import CAUTIONS, NOTES, judge_network
from fedsift_base.errors import raise_all
from noisy_data.schema.agreement import class_positions, differences
from noisy_data.schema.task import Ints
from noisy_data.storage.shard import Shard
from noisy_learning.label_quality.audit import Verdicts
from noisy_learning.label_quality.cross_check import Basis
from noisy_learning.label_quality.skill import agreement, skill_of

WEAK_SKILL = 0.7
FEWEST_JUDGED = 200  # samples; on fewer, a model's skill cannot be told
CANNOT_TELL = (
    "The audit cannot tell which labels are wrong, so it flags none: the features predict unseen "
    "labels no better than their shares do. It needs more samples, or features that show the class."
)


@dataclass(frozen=True)
class Findings:
    HEADER: ClassVar = ("index", "sample", "label", "suggested", "score", "flagged")

    shard: Shard
    classes: list[str]  # the run's, spelt as the shard spells those that it has
    labels: Ints
    verdicts: Verdicts
    is_model_weak: bool
    basis: Basis | None = None  # of a network's verdicts
    can_tell: bool = True

    @cached_property
    def names(self) -> list[str]:
        return self.shard.names

    def rows(self) -> Iterator[tuple[int, str, str, str, str, str]]:
        scores, flagged = self.verdicts.scores, self.verdicts.flagged
        for index in self.verdicts.most_suspect_first().tolist():
            label, suggested = self.labels[index], self.verdicts.suggested[index]
            verdict = f"{scores[index]:.6f}", "true" if flagged[index] else "false"
            yield index, self.names[index], self.classes[label], self.classes[suggested], *verdict

    def table(self) -> tuple[Sequence[str], Iterator[Sequence[Any]]]:
        """The CSV file's header and rows."""
        inputs = self.shard.manifest.task.input_type
        if not inputs.is_listed_in_audit:
            return self.HEADER, self.rows()
        originals = self.shard.originals()
        rows = ((*row, *cast(list[str], inputs.preview(originals[row[0]]))) for row in self.rows())
        return (*self.HEADER, *inputs.headings()), rows

    def confusion(self) -> Ints:
        """Counts by given label and suggested class."""
        size = len(self.classes)
        pairs = self.labels * size + self.verdicts.suggested
        return np.bincount(pairs, minlength=size**2).reshape(size, size)

    def notes(self) -> list[str]:
        return [NOTES[self.basis]] if self.basis in NOTES else []

    def cautions(self) -> list[str]:
        if not self.can_tell:
            return [CANNOT_TELL]
        if self.basis in CAUTIONS:
            return [CAUTIONS[self.basis]]
        weak = (
            "The model seems weak on this shard, so many flags may be its own mistakes. "
            "Train for longer, or with a larger model."
        )
        return [weak] if self.is_model_weak else []


def examine(model: TrainedModel, shard: Shard) -> Findings:
    own, task = shard.manifest.task, task_of(model)
    raise_all([f"{shard.folder} {problem}." for problem in differences(own, task)])
    positions, classes = class_positions(own, task), list(task.classes)
    for position, name in zip(positions, own.classes, strict=True):
        classes[position] = name
    labels = positions[shard.labels]
    if judged := leave_one_out(model, shard, labels):
        return Findings(shard, classes, labels, judged[0], False, can_tell=judged[1])
    logits, verdicts, basis = judge_network(model, shard, labels)
    counts = agreement(torch.from_numpy(logits), torch.from_numpy(labels)) * len(labels)
    size, agreeing, _, by_chance = counts
    # Where nearly all labels are of one class, no model can do much better than chance.
    is_judged = size >= FEWEST_JUDGED and max(agreeing, by_chance) < 0.9 * size
    is_weak = bool(is_judged and skill_of(counts) < WEAK_SKILL)
    return Findings(shard, classes, labels, verdicts, is_weak, basis)
