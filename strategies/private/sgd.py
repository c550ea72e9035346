"""`chunked` under differential privacy: DP-SGD, in which each step samples from every client.

Under secure aggregation the clients share the noise, so this is DP-SGD on the pooled data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fed_protocol import messages as m
from fed_protocol.local_client import LocalClient
from fed_protocol.operations import Model, Operation
from fed_protocol.terms import Plan
from noisy_learning.arrays import PARAMETERS, Arrays
from noisy_learning.privacy.accounting import Release
from strategies.engine.base import RoundStrategy, Traffic
from strategies.engine.protection import BudgetSpentError
from strategies.engine.round import Round
from strategies.fedsgd.chunked import Gradient

USUAL_BATCH = 2048  # a large batch drowns the noise
FEWEST_BATCHES = 20  # in an epoch, at the usual batch size, so that small data gets its steps too


class ClippedGradient(Operation):
    name, message_type = "clipped-gradient", m.GRADIENT
    discloses = "The sum of a secret sample's clipped gradients, with noise"
    summed = noised = True
    Request = Model

    @dataclass
    class Reply:
        gradient: Arrays

    def run(self, client: LocalClient, request: Model) -> Reply:
        return self.Reply(client.clipped_gradient(request.arrays))

    def expected(self, request: Model) -> dict[str, Arrays]:
        return {"gradient": {PARAMETERS: request.arrays[PARAMETERS]}}

    def is_among(self, names: tuple[str, ...]) -> bool:
        return super().is_among(names) or Gradient().is_among(names)


class PrivateSGD(RoundStrategy):
    description = "DP-SGD, in which each step sums clipped gradients from every client."
    operations = (ClippedGradient(),)
    stepwise = True

    @classmethod
    def defaults(cls) -> Mapping[str, Any]:
        # Adam's steps have one size whatever the noise, so one rate suits little data and much.
        return {
            "batch-size": USUAL_BATCH,
            "optimizer": "adam",
            "lr": 0.01,
            "lr-schedule": "linear",
            "weight-decay": 0.0,
        }

    def planned_releases(self, sizes: Sequence[int]) -> Plan:
        batches, epochs = self._batches(sum(sizes)), self.job.horizon * self.settings.local_epochs
        return {ClippedGradient.name: Release(1.0, 1 / batches, epochs * batches)}

    def traffic(self, coming: Round, weights: Arrays) -> Traffic:
        steps = self._batches(sum(coming.sizes.values())) * self.settings.local_epochs
        _, trips, size = super().traffic(coming, weights)
        return Traffic(steps, steps * trips, steps * size)

    def train_round(self, weights: Arrays) -> Arrays:
        plan, progress = self.protection.plan[ClippedGradient.name], self.round.progress
        steps = plan.steps // progress.rounds
        for step in range(steps):
            try:
                total = self.round.total(ClippedGradient(), Model(weights))
            except BudgetSpentError:  # the steps of an abandoned round were paid for too
                if not step:
                    raise
                break
            if not total:
                break
            batch = plan.sample_rate * sum(client.size for client in self.round.present)
            mean = {PARAMETERS: (total.gradient[PARAMETERS] / batch).astype(np.float32)}
            done = (progress.round - 1 + step / steps) / progress.rounds
            weights = self.update.step(weights, weights | mean, self.carried, done)
            self.round.count(round(batch), 0.0)
        return weights

    def _batches(self, samples: int) -> int:
        size = self.settings.batch_size
        return max(round(samples / size), FEWEST_BATCHES if size == USUAL_BATCH else 1)
