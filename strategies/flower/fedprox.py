"""Flower's FedProx: each client is pulled towards the round's first model as it trains.

From "Federated Optimization in Heterogeneous Networks".
"""

from dataclasses import dataclass

import torch
from flwr.serverapp import strategy as flower
from pydantic import Field

from fed_protocol.local_client import LocalClient
from fed_protocol.operations import Train
from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import PARAMETERS, Arrays
from strategies.flower.stock import Models, StockStrategy


class ProximalTrain(Train):
    only_trains = True

    @dataclass
    class Request(Train.Request):
        proximal_mu: float

    def run(self, client: LocalClient, request: Request) -> Train.Reply:
        start = torch.tensor(request.arrays[PARAMETERS], device=client.samples.device)

        def pull(parameters: torch.Tensor, gradient: torch.Tensor) -> None:
            gradient.add_(parameters - start, alpha=request.proximal_mu)

        return self.Reply(*client.train(request.arrays, pull), len(client.samples))


class FedProx(StockStrategy):
    class Options(BaseOptions):
        proximal_mu: float = Field(0.01, ge=0)

    description = "weighted averaging, with proximal-mu {options.proximal_mu:g}."
    operations = (ProximalTrain(summed=True),)

    def request(self, weights: Arrays) -> Train.Request:
        return ProximalTrain.Request(weights, self.options.proximal_mu)

    def combine(self, start: Arrays, models: Models) -> Arrays:
        return self.ask(flower.FedProx(proximal_mu=self.options.proximal_mu), models)[0]
