"""No federation: each client trains a model of its own, as a run on its shard alone would."""

import numpy as np

from fed_protocol.job import Job
from fedsift_base.options import Options
from noisy_learning.arrays import Arrays, under_prefix, with_prefix
from noisy_learning.methods.base import Method
from noisy_learning.methods.ce import CrossEntropy
from strategies.engine.base import FinalModel, RoundStrategy, Traffic
from strategies.engine.loop import Availability, first_checkpoint, play_round
from strategies.engine.round import Checkpoint, Round
from strategies.fedavg.fedavg import WeightedFedAvg
from strategies.lbfgs.lbfgs import LBFGS, trains

# `carried` has these of each client's own checkpoint, under the client's position.
PARTS = ("weights", "carried", "memory")
OWN, POSITION = "own", "position"


class Local(RoundStrategy):
    description = "each client trains alone, as the baseline for what joining gives."
    operations = (*WeightedFedAvg.operations, *LBFGS.operations)

    def __init__(self, job: Job, method: Method, options: Options) -> None:
        # The method's server half must not see all clients at once, so only `_alone` has it.
        super().__init__(job, CrossEntropy(CrossEntropy.Options(), method.setup), options)
        kind = LBFGS if trains(job.settings) else WeightedFedAvg
        self._alone: RoundStrategy = kind(job, method, kind.Options())
        self.uses_optimizer = self._alone.uses_optimizer

    def refusal(self, clients: int) -> str | None:
        if not self.settings.scene:
            return "local is for one machine. A deployed client compares with `fedsift evaluate`."
        if self.settings.fraction < 1 or self.settings.min_clients > 1:
            return "Under local every client trains alone. Leave out --fraction and --min-clients."
        return self._alone.refusal(1)

    def spline_columns(self) -> tuple[int, ...]:
        return self._alone.spline_columns()

    def most_at_once(self) -> int | None:
        return 1

    def traffic(self, coming: Round, weights: Arrays) -> Traffic:
        self._alone.job = self.job
        steps, trips, size = self._alone.traffic(coming, weights)
        return Traffic(steps, trips * len(coming.clients), size)

    def train_round(self, weights: Arrays) -> Arrays:
        """Return the largest client's model, which stands for the run where one is needed."""
        whole, alone, carried = self.round, self._alone, Arrays()
        alone.job, alone.tensor_sizes = self.job, self.tensor_sizes  # they were not known at first
        for position, client in enumerate(whole.clients):
            own = _parts(self.carried, position)
            if whole.progress.round == 1:
                own = weights, first_checkpoint(alone, weights).carried, {}
            before = Checkpoint(whole.progress.round - 1, *own, whole.saved)
            only = Availability([client], {client.name: client.size})
            after, played = play_round(alone, whole.grid, only, before)
            whole.count(played.samples, played.train_loss)
            whole.bytes, whole.saved = whole.bytes + played.bytes, played.saved
            whole.summaries |= played.summaries
            carried[f"{POSITION}.{client.name}"] = np.array(position)
            for part in PARTS:
                carried |= with_prefix(f"{OWN}.{position}.{part}", getattr(after, part))
        self.carried = {k: v for k, v in self.carried.items() if not k.startswith(OWN)} | carried
        return _parts(carried, int(np.argmax([client.size for client in whole.clients])))[0]

    def own_models(self, carried: Arrays) -> dict[str, FinalModel]:
        return {
            name: self._alone.final_model(*_parts(carried, int(position))[:2])
            for name, position in under_prefix(POSITION, carried).items()
        }


def _parts(carried: Arrays, position: int) -> tuple[Arrays, Arrays, Arrays]:
    weights, own, memory = (under_prefix(f"{OWN}.{position}.{part}", carried) for part in PARTS)
    return weights, own, memory
