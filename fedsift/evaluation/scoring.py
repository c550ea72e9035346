"""Scoring a run's model, and the one trained alone, on the samples of one shard."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from fed_protocol import run_format
from fed_protocol.run_format import RunConfig
from fedsift.evaluation.bootstrap import Predictions
from fedsift.inference.decision import Threshold, decide
from fedsift.inference.model import TrainedModel, calibrated_logits, task_of
from fedsift_base.errors import InputError, raise_all
from noisy_data.schema.agreement import class_positions, differences
from noisy_data.storage.scene import TEST, SceneManifest
from noisy_data.storage.shard import HOLDOUT, Shard, ShardManifest, open_shard
from noisy_learning.metrics.counts import count, probabilities_of

SHARD = "shard"  # what a score is on, if nothing more is known of it
FLOOR_DRAWS = 50


@dataclass(frozen=True)
class Subject:
    """The samples to score and, if they are a held-out part, the shard that they were held from."""

    scored: Shard
    parent: Shard | None

    @classmethod
    def open(cls, folder: Path, config: RunConfig) -> Self:
        if (folder / SceneManifest.FILE).is_file():
            raise InputError(f"{folder} is a scene. Pass one shard, such as {folder / TEST}.")
        shard, above = open_shard(folder), folder.resolve().parent
        if folder.resolve().name == HOLDOUT and (above / ShardManifest.FILE).is_file():
            shard = open_shard(above)
        raise_all(f"{folder} {each}." for each in differences(shard.manifest.task, config.task))
        held = shard.holdout()
        return cls(held, shard) if held else cls(shard, None)

    @property
    def name(self) -> str:
        return (self.parent or self.scored).manifest.name

    def kind(self, is_trained_on: bool) -> str:
        """Only a built scene's test shard is known to be meant as the truth."""
        if is_trained_on or self.parent:
            return run_format.TRAINING if is_trained_on else run_format.HOLDOUT
        folder = self.scored.folder.resolve()
        is_test = folder.name == TEST and (folder.parent / SceneManifest.FILE).is_file()
        return run_format.TEST if is_test else SHARD


def predictions_of(model: TrainedModel, shard: Shard, threshold: Threshold | None) -> Predictions:
    probabilities = probabilities_of(np.concatenate(list(calibrated_logits(model, shard))))
    labels = class_positions(shard.manifest.task, task_of(model))[shard.labels]
    return Predictions(probabilities, labels, decide(probabilities, model.classes, threshold))


def calibration_floor(predictions: Predictions) -> float:
    """The mean calibration error if each answer were right just as often as it says."""
    confidences, rng = predictions.probabilities.max(1), np.random.default_rng(0)
    pairs, errors = np.c_[confidences, np.zeros_like(confidences)], []
    for _ in range(FLOOR_DRAWS):
        is_wrong = rng.random(len(confidences)) > confidences
        _, right, stated = count(pairs, is_wrong.astype(np.int64))["reliability"]
        errors.append(abs(right - stated).sum() / len(confidences))
    return float(np.mean(errors))
