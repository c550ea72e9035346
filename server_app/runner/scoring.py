"""Scoring a round's model: on the test shard if the server has one, else at the clients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.operations import Evaluate, Model
from fed_protocol.run_format import HOLDOUT, TEST, TRAINING
from fed_protocol.score_operations import NoisedScore
from fedsift_base.errors import InputError, RunError
from fedsift_base.events import log
from noisy_data.storage.shard import Shard
from noisy_learning.arrays import Arrays
from noisy_learning.data.samples import Samples
from server_app.runner.local_grid import worker_count
from server_app.runner.preflight import Plan
from strategies.engine.round import Checkpoint, Round


@dataclass(frozen=True)
class Score:
    accuracy: float
    loss: float | None  # None if it overflowed
    bytes: int = 0
    unscored: dict[str, str] = field(default_factory=dict)  # held-out parts that are missing


class Scorer:
    def __init__(self, plan: Plan, grid: Grid, clients: Sequence[m.Client]) -> None:
        test = plan.federation.test
        has_holdout = plan.federation.scene is None or any(c.facts.holdout for c in clients)
        self.evaluated_on = TEST if test else HOLDOUT if has_holdout else TRAINING
        if self.evaluated_on == TRAINING:
            log.warning(
                "The run is scored on its own training labels, which flatters it. For a fair "
                "score, import with --holdout 0.2, or put a shard named test beside the others."
            )
        settings, holders = plan.job.settings, sum(map(bool, map(self.scored, clients)))
        if settings.secure_aggregation and not test and holders < settings.min_group:
            raise InputError(
                f"{holders} client(s) have a held-out part, and a secure score takes "
                f"{settings.min_group}. Import the others with --holdout, or add a test shard."
            )
        self.noise = 0.0  # under --epsilon, about the deviation of the last accuracy
        self._plan = plan
        self._grid = grid
        # On one machine, the workers' cores are idle while the server scores.
        self.workers = worker_count(plan) if plan.federation.scene else 1
        self.test = self.samples_of(test) if test else None

    def samples_of(self, shard: Shard) -> Samples:
        plan, job = self._plan, self._plan.job
        return Samples(
            plan.embedded(shard), job.model_task, job.augmentation(), plan.network.device
        )

    def score(
        self,
        after: Checkpoint,
        before: Checkpoint,
        clients: Sequence[m.Client],
        away: Mapping[str, str],
    ) -> Score:
        """`away` says why some clients cannot be asked."""
        strategy = self._plan.strategy
        shared = strategy.update.result(after.weights, after.carried)
        own = {name: each.weights for name, each in strategy.own_models(after.carried).items()}
        if self.test is not None:
            scores = [self._tested(self.test, each) for each in own.values() or [shared]]
            accuracy, loss = map(float, np.mean(scores, axis=0))
            return Score(accuracy, loss if math.isfinite(loss) else None)
        holders = [client for client in clients if self.scored(client)]
        unscored = dict(away)
        job = self._plan.job
        asking = Round(job, None, self._grid, before, holders, unscored, {}, strategy.protection)
        requests = {c: Model(own[c.name]) for c in asking.present} if own else Model(shared)
        if job.settings.epsilon:
            reply = asking.total(NoisedScore(), requests)
        else:
            reply = asking.mean(Evaluate(), requests, self.scored)
        if not reply:
            reasons = "; ".join(f"{name} {why}" for name, why in unscored.items())
            raise RunError(f"No client scored round {asking.progress.round}: {reasons}.")
        if job.settings.epsilon:
            right, wrong = np.maximum(reply.totals["counts"], 0.5).tolist()
            self.noise = asking.noise * math.hypot(right, wrong) / (right + wrong) ** 2
            return Score(right / (right + wrong), None, asking.bytes, unscored)
        finite = reply.loss if math.isfinite(reply.loss) else None
        return Score(min(reply.accuracy, 1), finite, asking.bytes, unscored)

    def scored(self, client: m.Client) -> int:
        """How many of its samples count in the run's score, if there is no test shard."""
        return client.size if self.evaluated_on == TRAINING else client.facts.holdout

    def _tested(self, test: Samples, weights: Arrays) -> tuple[float, float]:
        self._plan.network.load(weights)
        return test.score(self._plan.network.module, self.workers)
