"""`lbfgs` under differential privacy: ridge regression from one noised sum, in one round."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from fed_protocol.job import Job
from fed_protocol.local_client import LocalClient
from fed_protocol.messages import Client
from fed_protocol.operations import Operation
from fed_protocol.terms import Plan
from fedsift_base.events import log
from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import PARAMETERS, Arrays, under_prefix, with_prefix
from noisy_learning.linear import private
from noisy_learning.linear.noise import can_tell
from noisy_learning.privacy.accounting import Release
from noisy_learning.training.devices import blas_threads
from strategies.engine.base import FinalModel, RoundStrategy, Traffic
from strategies.engine.round import Round
from strategies.engine.secure_sums import GroupTooSmallError
from strategies.lbfgs.lbfgs import FIT, LBFGS
from strategies.lbfgs.operations import ClassSums, Gram

TEMPERATURE_NOISE = 4.0  # times that of the head's sums, so it takes a 17th of the budget


@dataclass
class Sums:
    sums: Arrays


class HeadSums(Operation):
    name, summed, noised = "head-sums", True, True
    discloses = "Its label counts, class sums and Gram matrix, with noise"
    Reply = Sums

    @dataclass
    class Request:
        width: int
        classes: int

    def run(self, client: LocalClient, request: Request) -> Sums:
        samples, job = client.samples, client.job
        features, labels = samples.features, samples.labels.cpu().numpy()
        with blas_threads(job.settings.threads):
            return Sums(private.clipped_sums(features, labels, len(job.task.classes), _length(job)))

    def expected(self, request: Request) -> dict[str, Arrays]:
        return {"sums": private.sums_like(request.width, request.classes)}

    def is_among(self, names: tuple[str, ...]) -> bool:
        """A client that refuses a part of it refuses it."""
        return super().is_among(names) or Gram().is_among(names) or ClassSums().is_among(names)


class LossSlopes(Operation):
    name, summed, noised = "loss-slopes", True, True
    discloses = "The slope of its leave-one-out loss at a few temperatures, with noise"
    Reply = Sums

    @dataclass
    class Request:
        known: Arrays

    def run(self, client: LocalClient, request: Request) -> Sums:
        features, labels = client.samples.features, client.samples.labels.cpu().numpy()
        with blas_threads(client.job.settings.threads):
            return Sums(private.clipped_slopes(features, labels, request.known))

    def expected(self, request: Request) -> dict[str, Arrays]:
        return {"sums": {"slopes": np.empty(len(private.TEMPERATURES))}}


class PrivateRidge(LBFGS):
    class Options(BaseOptions):
        penalty: float | None = Field(None, gt=0)  # ridge's; unset, it follows from the noise

    description = "ridge regression from one noised sum over all shards."
    operations: tuple[Any, ...] = (HeadSums(), LossSlopes())

    @classmethod
    def defaults(cls) -> Mapping[str, Any]:
        return {"rounds": 1}

    def spline_columns(self) -> tuple[int, ...]:
        return ()

    def why_excluded(self, client: Client) -> str | None:
        return RoundStrategy.why_excluded(self, client)

    def planned_releases(self, sizes: Sequence[int]) -> Plan:
        return {HeadSums.name: Release(1.0), LossSlopes.name: Release(TEMPERATURE_NOISE)}

    def traffic(self, coming: Round, weights: Arrays) -> Traffic:
        # Half a Gram matrix goes up in double precision, and its eigenvectors come down.
        size = 8 * self.job.blueprint().features ** 2 + 4 * weights[PARAMETERS].nbytes
        return Traffic(1, 2, len(coming.clients) * size)

    def train_round(self, weights: Arrays) -> Arrays:
        if under_prefix(FIT, self.carried):
            return weights
        request = HeadSums.Request(self.job.blueprint().features, len(self.job.task.classes))
        if not (total := self.round.total(HeadSums(), request)):
            return weights
        samples = sum(client.size for client in self.round.present)
        with blas_threads(self.settings.threads):
            length = _length(self.job)
            known = private.solve(total.sums, self.round.noise, length, self.options.penalty)
        with suppress(GroupTooSmallError):  # the head is paid for, and cannot be fetched again
            if slopes := self.round.total(LossSlopes(), LossSlopes.Request(known)):
                known = private.with_temperature(known, slopes.sums)
        if not can_tell(known):
            log.warning(
                "No class stands out from the noise, so this model has learnt next to nothing. "
                "It needs more samples, better features or a larger --epsilon."
            )
        self.round.count(samples, 0.0)
        self.round.reports["penalty"] = float(known["penalties"][known["choice"]])
        self.carried = with_prefix(FIT, known)
        weight, bias = private.head(known)
        return weights | {PARAMETERS: np.concatenate([weight.ravel(), bias])}

    def final_model(self, weights: Arrays, carried: Arrays) -> FinalModel:
        return FinalModel(weights, under_prefix(FIT, carried))


def _length(job: Job) -> float:
    return private.usual_length(job.model_task)
