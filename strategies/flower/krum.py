"""Flower's Krum: the next model is the one client's that lies closest to its neighbours.

From "Machine Learning with Adversaries: Byzantine Tolerant Gradient Descent".
"""

import numpy as np
from flwr.serverapp import strategy as flower
from pydantic import Field

from fedsift_base.events import log
from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import COUNTERS, Arrays
from strategies.flower.stock import POSITION, Models, StockStrategy


class Krum(StockStrategy):
    class Options(BaseOptions):
        num_malicious_nodes: int | None = Field(None, ge=0)  # unset: the most that a round allows

    description = "each round keeps one client's model, the closest to its neighbours."

    def refusal(self, clients: int) -> str | None:
        malicious = self._malicious(clients)
        if clients < _clients_needed(malicious):
            lower = ", or lower num-malicious-nodes" if malicious else ""
            return (
                f"krum needs {_clients_needed(malicious)} clients a round to withstand "
                f"{malicious} malicious, and a round has {clients}. Use more clients or a higher "
                f"--fraction{lower}."
            )
        return super().refusal(clients)

    def combine(self, start: Arrays, models: Models) -> Arrays:
        malicious = self._malicious(len(models))
        if len(models) < _clients_needed(malicious):
            log.warning(
                "Round %d has %d client(s), and krum's guarantee needs %d.",
                *(self.round.progress.round, len(models), _clients_needed(malicious)),
            )
        # Flower gets distances from float32 norms, which would swamp the small differences between
        # whole models. Updates are as far apart, and short. Counters only reflect shard sizes.
        compared = [name for name in start if name != COUNTERS]
        with np.errstate(over="ignore", invalid="ignore"):  # a huge update just ranks last
            updates = {
                client: {name: model[name] - start[name] for name in compared}
                for client, model in models.items()
            }
            _, chosen = self.ask(flower.Krum(num_malicious_nodes=malicious), updates)
        position = chosen[POSITION]
        assert isinstance(position, float)
        return list(models.values())[round(position)]

    def _malicious(self, clients: int) -> int:
        given: int | None = self.options.num_malicious_nodes
        return max(0, (clients - _clients_needed(0)) // 2) if given is None else given


def _clients_needed(malicious: int) -> int:
    return 2 * malicious + 3
