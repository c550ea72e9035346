"""What a model says of a shard: which labels are suspect, and which samples are alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fed_protocol.run_format import AUDIT
from fedsift.inference.findings import Findings, examine
from fedsift.inference.model import (
    TrainedModel,
    as_model_reads,
    features_of_shard,
    folder_of,
    logits_of_shard,
)
from fedsift.inference.network_audit import Rows, recorded
from noisy_data.schema.task import Ints
from noisy_data.storage.shard import Shard
from noisy_learning.arrays import Arrays
from noisy_learning.label_quality.audit import Verdicts
from noisy_learning.linear import ridge
from noisy_learning.linear.audit import audit
from noisy_learning.linear.features import Floats, centred_blocks, one_hot
from noisy_learning.linear.groups import with_groups
from noisy_learning.linear.record import fitted_labels

LEAST_PROBABILITY = 1e-30  # keeps the log odds finite


@dataclass(frozen=True)
class Evidence:
    findings: Findings
    verdicts: Verdicts  # each suggests another class than the label, flagged or not
    features: Rows  # in which samples are near each other
    rank_again: Callable[[Ints], Verdicts] | None = None  # from the labels as corrected so far


def gather_evidence(model: TrainedModel, shard: Shard) -> Evidence:
    findings = examine(model, shard)
    if findings.basis is not None:
        return _of_network(model, findings)
    stored = safetensors.numpy.load_file(folder_of(model) / AUDIT)
    features, given = features_of_shard(model, shard), findings.labels
    fitted = fitted_labels(stored, shard, given)
    rank = partial(_rank_by_ridge, features, given, with_groups(stored, shard.groups), fitted)
    return Evidence(findings, rank(given), features, None if fitted is None else rank)


def _of_network(model: TrainedModel, findings: Findings) -> Evidence:
    shard, found = findings.shard, findings.verdicts
    logits, penultimate, inputs = recorded(model, lambda scorer: logits_of_shard(scorer, shard))
    suggested = np.where(found.flagged, found.suggested, _best_other(logits, findings.labels))
    reads_pixels = as_model_reads(model, shard).manifest.task.input_type.is_image
    features = penultimate if reads_pixels and penultimate is not None else inputs
    return Evidence(findings, Verdicts(found.log_odds, suggested, found.flagged), features)


def _rank_by_ridge(
    features: Floats, given: Ints, judge: Arrays, fitted: Ints | None, corrected: Ints
) -> Verdicts:
    """Judge the `given` labels by the head that the `corrected` ones would have given.

    The noise model keeps the given labels: those still to review went wrong as often as they did.
    """
    if fitted is not None:
        judge = refitted(judge, features, fitted, corrected)
    found = audit(features, given, judge, fitted is not None)
    own = found.probabilities[np.arange(len(given)), given].astype(float)
    wrong, right = (np.log(np.maximum(each, LEAST_PROBABILITY)) for each in (found.wrong, own))
    return Verdicts(wrong - right, _best_other(found.probabilities, given), found.flagged)


def refitted(judge: Arrays, features: Floats, fitted: Ints, labels: Ints) -> Arrays:
    """The pooled ridge head with `labels` in the place of the `fitted` ones.

    This is exact and needs no other client, as a label only moves its sample between two sums.
    """
    changed, classes = np.flatnonzero(labels != fitted), len(judge["label_counts"])
    moves = one_hot(labels[changed], classes) - one_hot(fitted[changed], classes)
    sums = judge["projected_sums"].copy()
    for rows, block in centred_blocks(features[changed], judge):
        sums += judge["basis"].T @ (block.T @ moves[rows])
    counts = np.maximum(judge["label_counts"] + moves.sum(0), 0)
    moved = judge | {"projected_sums": sums, "label_counts": counts, "fitted_labels": labels}
    return moved | ridge.at_penalty(moved, int(judge["choice"]))


def _best_other(scores: NDArray[np.floating], labels: Ints) -> Ints:
    others = np.where(labels[:, None] == np.arange(scores.shape[1]), -np.inf, scores)
    return np.asarray(others.argmax(1))
