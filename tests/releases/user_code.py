"""A user's models, method and strategy, written against the first release. Never update them."""

import math
import os

import numpy as np
from flwr.app import Array, ArrayRecord
from torch import nn

import fedsift


def normed(shape, classes):
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), 32),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Dropout(0.3),
        nn.Linear(32, classes),
    )


def half_frozen(shape, classes):
    model = normed(shape, classes)
    model[1].requires_grad_(False)
    return model


class Stoppable(fedsift.Method):
    """Cross-entropy, which breaks the run in the round that STOP_IN_ROUND names."""

    def loss(self, model, batch, state, moment):
        if os.environ.get("STOP_IN_ROUND") == str(moment.round):
            raise RuntimeError("stopped")
        return nn.functional.cross_entropy(model(batch.inputs), batch.labels)


class ServerMomentum(fedsift.RoundStrategy):
    """Two exchanges a round, the larger clients first. Each is a step of FedAvgM."""

    def summary(self):
        print("FedAvgM in two groups.")

    def begin_round(self, this_round):
        super().begin_round(this_round)
        clients = sorted(this_round.clients, key=lambda client: (-client.size, client.name))
        self.groups = [clients[:2], clients[2:]]

    def configure_train(self, server_round, arrays, config, grid):
        self.sent, self.asked = arrays, self.groups.pop(0) if self.groups else []
        return [self.round.request(client, "train", {"arrays": arrays}) for client in self.asked]

    def aggregate_train(self, server_round, replies):
        models = [reply.content["arrays"] for reply in replies]
        sizes = [client.size for client in self.asked]
        result = ArrayRecord()
        for name, array in self.sent.items():
            before = array.numpy()
            after = np.average([model[name].numpy() for model in models], axis=0, weights=sizes)
            if name == "parameters":
                self.carried["velocity"] = 0.5 * self.carried.get("velocity", 0) + after - before
                after = before + self.carried["velocity"]
            result[name] = Array(after.astype(before.dtype))
        return result, None
