"""Flower's FedProx: each client is pulled towards the round's first model as it trains.

From "Federated Optimization in Heterogeneous Networks".
"""

import logging
from collections.abc import Mapping

from flwr.serverapp import strategy as flower
from pydantic import Field

from fed_protocol import messages as m
from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import Arrays
from strategies.flower.stock import Models, StockStrategy

log = logging.getLogger("fedsift")


class FedProx(StockStrategy):
    class Options(BaseOptions):
        proximal_mu: float = Field(0.01, ge=0)

    def summary(self) -> None:
        log.info("fedprox: weighted averaging, with proximal-mu %g.", self.options.proximal_mu)

    def client_config(self) -> Mapping[str, float]:
        return {m.PROXIMAL: self.options.proximal_mu}

    def combine(self, start: Arrays, models: Models) -> Arrays:
        return self.ask(flower.FedProx(proximal_mu=self.options.proximal_mu), models)[0]
