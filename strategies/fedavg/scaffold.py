"""SCAFFOLD: control variates cancel the drift of each client's local steps.

From "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning". A client's variate is the
mean of its raw gradients in the round. Under plain SGD that is the paper's option II, and unlike
that formula it stays a gradient under momentum, Adam or a schedule. Clients count by their sizes.
"""

from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field

from fed_protocol.local_client import LocalClient
from fed_protocol.operations import Train
from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import Arrays
from strategies.engine.base import RoundStrategy


class CorrectedTrain(Train):
    name, summed = "corrected-train", True
    discloses = "As `train`, and the change in its mean gradient over its whole shard"

    @dataclass
    class Request(Train.Request):
        variate: Arrays

    @dataclass
    class Reply(Train.Reply):
        change: Arrays

    def run(self, client: LocalClient, request: Request) -> Reply:
        shared = torch.tensor(request.variate["mean"], device=client.samples.device)
        own = client.load_state().get("variate", torch.zeros_like(shared))
        correction, total, steps = shared - own, torch.zeros_like(shared), 0

        def correct(parameters: torch.Tensor, gradient: torch.Tensor) -> None:
            nonlocal steps
            steps += 1
            total.add_(gradient)
            gradient.add_(correction)

        weights, loss = client.train(request.arrays, correct)
        client.save_state({"variate": total / steps})
        change = (total / steps - own).cpu().numpy()
        return self.Reply(weights, loss, len(client.samples), {"mean": change})

    def expected(self, request: Request) -> dict[str, Arrays]:
        return {"arrays": request.arrays, "change": request.variate}


class Scaffold(RoundStrategy):
    class Options(BaseOptions):
        server_lr: float = Field(1.0, gt=0)

    description = "weighted averaging, with control variates against client drift."
    operations = (CorrectedTrain(),)

    def train_round(self, weights: Arrays) -> Arrays:
        start = weights["parameters"]
        total = self.carried.setdefault("variates", np.zeros(start.shape))  # each times its size
        variate = (total / sum(self.round.sizes.values())).astype(np.float32)
        request = CorrectedTrain.Request(weights, {"mean": variate})
        if not (mean := self.round.mean(CorrectedTrain(), request)):
            return weights
        total += mean.change["mean"] * np.float64(sum(c.size for c in self.round.present))
        stepped = start + self.options.server_lr * (mean.arrays["parameters"] - start)
        return {**mean.arrays, "parameters": stepped}
