"""Scoring a round's model: on the test shard if the server has one, else at the clients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.operations import Evaluate, Model
from fedsift_base.errors import RunError
from noisy_learning.arrays import Arrays
from noisy_learning.data.samples import Samples
from server_app.runner.local_grid import worker_count
from server_app.runner.preflight import Plan
from strategies.engine.round import Checkpoint, Round

TEST, HOLDOUT = "test", "client-holdout"


@dataclass(frozen=True)
class Score:
    accuracy: float
    loss: float | None  # None if it overflowed
    bytes: int = 0
    unscored: dict[str, str] = field(default_factory=dict)  # held-out parts that are missing


class Scorer:
    def __init__(self, plan: Plan, grid: Grid) -> None:
        job, test, device = plan.job, plan.federation.test, plan.network.device
        self.evaluated_on = TEST if test else HOLDOUT
        self._plan = plan
        self._grid = grid
        # On one machine, the workers' cores are idle while the server scores.
        self._workers = worker_count(plan) if plan.federation.scene else 1
        self._test = Samples(test, job.task, job.augmentation(), device) if test else None

    def score(
        self,
        weights: Arrays,
        before: Checkpoint,
        clients: Sequence[m.Client],
        away: Mapping[str, str],
    ) -> Score:
        """`away` says why some clients cannot be asked."""
        if self._test is not None:
            self._plan.network.load(weights)
            accuracy, loss = self._test.score(self._plan.network.module, self._workers)
            return Score(accuracy, loss if math.isfinite(loss) else None)
        holders = [client for client in clients if client.facts.holdout]
        unscored = dict(away)
        asking = Round(self._plan.job, None, self._grid, before, holders, unscored, {})
        if not (mean := asking.mean(Evaluate(), Model(weights), lambda c: c.facts.holdout)):
            reasons = "; ".join(f"{name} {why}" for name, why in unscored.items())
            raise RunError(f"No client scored round {asking.progress.round}: {reasons}.")
        finite = mean.loss if math.isfinite(mean.loss) else None
        return Score(mean.accuracy, finite, asking.bytes, unscored)
