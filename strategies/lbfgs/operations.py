"""The client half of `lbfgs`: one operation for each of the sums that it asks for."""

import logging
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from fed_protocol.local_client import LocalClient
from fed_protocol.operations import SHARD, Operation
from fedsift_base.events import Event, emit
from noisy_learning.arrays import Arrays
from noisy_learning.linear.client import OPERATIONS, reply_like
from noisy_learning.linear.groups import with_groups
from noisy_learning.methods.helpers.reports import NOISE_RATE
from noisy_learning.training.devices import blas_threads


class SmallShard(Event):
    level: ClassVar[int] = logging.WARNING

    client: str
    samples: int
    features: int

    def __str__(self) -> str:
        return (
            f"{self.client} has {self.samples} samples of {self.features} features, so its Gram "
            "matrix reveals much of them. To withhold it and still take part, set "
            'refuse-operations = ["gram"] in its client.toml.'
        )


class Sums(Operation):
    stage: ClassVar[str]
    summed = True

    @dataclass
    class Request:
        known: Arrays

    @dataclass
    class Reply:
        sums: Arrays

    def run(self, client: LocalClient, request: Request) -> Reply:
        loaded = {name: tensor.cpu().numpy() for name, tensor in client.load_state().items()}
        cache, labels = dict(loaded), client.samples.labels.cpu().numpy()
        known = with_groups(request.known, client.samples.groups)
        with blas_threads(client.job.settings.threads):
            sums = OPERATIONS[self.stage](client.samples.features, labels, known, cache)
        if any(array is not loaded.get(name) for name, array in cache.items()):
            client.save_state({name: torch.from_numpy(array) for name, array in cache.items()})
        if "trust" in request.known:  # how far the new targets follow the noise model
            moved = 1 - cache["targets"][np.arange(len(labels)), labels].mean(dtype=float)
            rate = moved / max(float(request.known["trust"]), np.finfo(np.float32).eps)
            client.summary = {NOISE_RATE: np.array(np.clip(rate, 0, 1))}
        return self.Reply(sums)

    def expected(self, request: Request) -> dict[str, Arrays]:
        return {"sums": reply_like(self.stage, request.known)}

    def unchanging(self, request: Request) -> str:
        """Each has the label counts or follows from sums that do not change."""
        return SHARD


class ClassSums(Sums):
    name, stage = "class-sums", "moments"
    discloses = "For each label, its count and its features' sums; the features' sums of squares"


class Gram(Sums):
    name = stage = "gram"
    discloses = "The Gram matrix of its features; under `ce`, also one weighted by the head's doubt"

    def run(self, client: LocalClient, request: Sums.Request) -> Sums.Reply:
        samples, features = client.samples.features.shape
        is_seen = client.is_deployed and not client.job.settings.secure_aggregation
        if is_seen and samples <= features and "directions" not in request.known:
            emit(SmallShard(client="This client", samples=samples, features=features))
        return super().run(client, request)


class RidgeErrors(Sums):
    name, stage = "ridge-errors", "penalty"
    discloses = "Its leave-one-out squared error at each of a few penalties"


class Calibration(Sums):
    name = stage = "calibration"
    discloses = "Its label counts; at a few temperatures, its loss and its predicted class sizes"


class NoiseCounts(Sums):
    name, stage = "noise-counts", "noise"
    discloses = "Its label counts; at a few temperatures, its loss and its transition matrix"


class HeadGradient(Sums):
    name, stage = "head-gradient", "gradient"
    discloses = "Its label counts; the head's loss, gradient and curvature between classes"


SUMS = (ClassSums(), Gram(), RidgeErrors(), Calibration(), NoiseCounts(), HeadGradient())
