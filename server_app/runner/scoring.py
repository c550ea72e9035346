"""Scoring a round's model: on the test shard if the server has one, else at the clients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.operations import Evaluate, Model
from fedsift_base.errors import RunError
from fedsift_base.events import log
from noisy_learning.arrays import Arrays
from noisy_learning.data.samples import Samples
from server_app.runner.local_grid import worker_count
from server_app.runner.preflight import Plan
from strategies.engine.round import Checkpoint, Round

TEST, HOLDOUT, TRAINING = "test", "client-holdout", "training-data"


@dataclass(frozen=True)
class Score:
    accuracy: float
    loss: float | None  # None if it overflowed
    bytes: int = 0
    unscored: dict[str, str] = field(default_factory=dict)  # held-out parts that are missing


class Scorer:
    def __init__(self, plan: Plan, grid: Grid, clients: Sequence[m.Client]) -> None:
        job, test = plan.job, plan.federation.test
        has_holdout = plan.federation.scene is None or any(c.facts.holdout for c in clients)
        self.evaluated_on = TEST if test else HOLDOUT if has_holdout else TRAINING
        if self.evaluated_on == TRAINING:
            log.warning(
                "The run is scored on its own training labels, which flatters it. For a fair "
                "score, import with --holdout 0.2, or put a shard named test beside the others."
            )
        self._plan = plan
        self._grid = grid
        # On one machine, the workers' cores are idle while the server scores.
        self._workers = worker_count(plan) if plan.federation.scene else 1
        task, device = job.model_task, plan.network.device
        self._test: Samples | None = None
        if test:
            self._test = Samples(plan.embedded(test), task, job.augmentation(), device)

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
        holders = [client for client in clients if self._scored(client)]
        unscored = dict(away)
        asking = Round(self._plan.job, None, self._grid, before, holders, unscored, {})
        if not (mean := asking.mean(Evaluate(), Model(weights), self._scored)):
            reasons = "; ".join(f"{name} {why}" for name, why in unscored.items())
            raise RunError(f"No client scored round {asking.progress.round}: {reasons}.")
        finite = mean.loss if math.isfinite(mean.loss) else None
        return Score(mean.accuracy, finite, asking.bytes, unscored)

    def _scored(self, client: m.Client) -> int:
        return client.size if self.evaluated_on == TRAINING else client.facts.holdout
