"""The operations that calibrate and score a run's final model. Their replies are only summed."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fed_protocol import messages as m
from fed_protocol.local_client import LocalClient
from fed_protocol.operations import HELD_OUT, SHARD, Evaluate, Model, Operation, UnsoundReplyError
from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays
from noisy_learning.linear.features import Floats, one_hot
from noisy_learning.linear.unseen_logits import unseen_logits
from noisy_learning.metrics import calibration, counts, histograms
from noisy_learning.training.devices import blas_threads

BLOCK_CELLS = 2**20  # samples x classes at a time, so that many classes take little memory


@dataclass
class Totals:
    totals: Arrays


class ScoreCounts(Evaluate):
    """A variant of `evaluate`, so that a client which refuses that refuses this."""

    name, message_type = "score-counts", m.OPERATION
    discloses = (
        "On its held-out part: the confusion counts, and histograms of the model's probabilities "
        "by label"
    )
    Reply = Totals  # type: ignore[assignment]

    @dataclass
    class Request:
        arrays: Arrays
        bins: Arrays
        temperature: float

    def run(self, client: LocalClient, request: Any) -> Any:
        return self._counted(*client.predictions(request.arrays), request)

    def expected(self, request: Request) -> dict[str, Arrays]:
        blank = np.zeros((1, len(request.bins["edges"])))
        return vars(self._counted(blank, np.zeros(1, np.int64), request))

    def unchanging(self, request: Request) -> str:
        return HELD_OUT

    def check(self, reply: Any) -> None:
        totals = reply.totals
        is_whole = np.array_equal(totals["histograms"][:, 1].sum(1), totals["support"])
        if not (counts.are_possible(totals) and is_whole):
            raise UnsoundReplyError("sent impossible counts")

    @staticmethod
    def _counted(logits: Floats, labels: Ints, request: Request) -> Totals:
        probabilities = counts.probabilities_of(logits, request.temperature)
        binned = histograms.histograms(probabilities, labels, request.bins["edges"])
        return Totals(counts.count(probabilities, labels) | {"histograms": binned})


class NoisedScore(Evaluate):
    name, message_type, noised = "noised-score", m.OPERATION, True
    discloses = "On its held-out part: how many samples the model gets right, and how many wrong"
    Reply = Totals  # type: ignore[assignment]

    def run(self, client: LocalClient, request: Model) -> Any:
        logits, labels = client.predictions(request.arrays)
        right = (logits.argmax(1) == labels).sum()
        return Totals({"counts": np.array([right, len(labels) - right], float)})

    def expected(self, request: Model) -> dict[str, Arrays]:
        return {"totals": {"counts": np.empty(2)}}

    def check(self, reply: Any) -> None:
        """Noise can make any count."""


class Temperature(Operation):
    name, summed = "temperature", True
    discloses = "Its loss on unseen samples, at each of a grid of temperatures and noise rates"
    Reply = Totals

    @dataclass
    class Request:
        """With a linear `head`, the samples are the shard's, each left out in turn.

        With a model's `arrays`, they are the held-out part.
        """

        noise: Arrays
        arrays: Arrays = field(default_factory=dict)
        head: Arrays = field(default_factory=dict)
        temperature: float = 1.0
        noise_rate: float = 0.0

    def run(self, client: LocalClient, request: Request) -> Totals:
        with blas_threads(client.job.settings.threads):
            logits, labels = _unseen(client, request)
            blocks = np.array_split(np.arange(len(labels)), math.ceil(logits.size / BLOCK_CELLS))
            scaled = logits / request.temperature
            sums = sum(self.sums(scaled[rows], labels[rows], request) for rows in blocks)
        return Totals({"sums": np.asarray(sums)})

    def sums(self, logits: Floats, labels: Ints, request: Request) -> Floats:
        return calibration.losses(logits, labels, request.noise["mistakes"])

    def expected(self, request: Request) -> dict[str, Arrays]:
        shape = len(calibration.TEMPERATURES), len(calibration.NOISE_RATES)
        return {"totals": {"sums": np.empty(shape)}}

    def unchanging(self, request: Request) -> str:
        return SHARD if request.head else HELD_OUT


class Thresholds(Temperature):
    name = "thresholds"
    discloses = "For each class, a histogram of its probability on that class's unseen samples"

    def sums(self, logits: Floats, labels: Ints, request: Temperature.Request) -> Floats:
        mistakes = request.noise["mistakes"]
        return calibration.own_class_histograms(logits, labels, mistakes, request.noise_rate)

    def expected(self, request: Temperature.Request) -> dict[str, Arrays]:
        return {"totals": {"sums": np.empty((len(request.noise["mistakes"]), histograms.BINS))}}

    def check(self, reply: Totals) -> None:
        if (reply.totals["sums"] < 0).any():
            raise UnsoundReplyError("sent impossible counts")


def _unseen(client: LocalClient, request: Temperature.Request) -> tuple[Floats, Ints]:
    if not request.head:
        return client.predictions(request.arrays)
    samples, state = client.samples, client.load_state()
    labels = samples.labels.cpu().numpy()
    if "targets" in state:
        targets = state["targets"].cpu().numpy()
    else:
        targets = one_hot(labels, len(client.job.task.classes))
    return unseen_logits(samples.features, targets, request.head, samples.groups), labels


CLOSING = (Temperature(), Thresholds(), ScoreCounts(), NoisedScore())
