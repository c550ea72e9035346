"""Flower's FedTrimmedAvg: each weight is the mean of the clients' values without the extremes.

From "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates".
"""

from flwr.serverapp import strategy as flower
from pydantic import Field

from fedsift_base.events import log
from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import Arrays
from strategies.flower.stock import Models, StockStrategy

FEWEST_CLIENTS = 3  # one to cut at each end, and one to keep


class FedTrimmedAvg(StockStrategy):
    class Options(BaseOptions):
        beta: float = Field(0.2, gt=0, lt=0.5)  # the share that is cut at each end

    description = "each weight's mean, without {options.beta:.0%} of the clients at each end."
    _has_warned = False

    def refusal(self, clients: int) -> str | None:
        if clients < FEWEST_CLIENTS:
            return (
                f"fedtrimmedavg needs {FEWEST_CLIENTS} clients a round, and a round has {clients}. "
                "Use more clients, or a higher --fraction."
            )
        return super().refusal(clients)

    def combine(self, start: Arrays, models: Models) -> Arrays:
        beta = self.options.beta
        if beta * len(models) < 1 and not self._has_warned:
            self._has_warned = True
            log.warning(
                "With %d client(s), beta=%g trims none, which leaves the plain mean. "
                "Raise beta in --strategy-options, or use more clients.",
                *(len(models), beta),
            )
        return self.ask(flower.FedTrimmedAvg(beta=beta), models)[0]
