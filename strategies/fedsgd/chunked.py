"""The chunked mini-batch protocol: each step pools the gradients of a few clients' chunks.

From "A Novel Neural Network-Based Federated Learning System for Imbalanced and Non-IID Data".
"""

from dataclasses import dataclass

from fed_protocol import messages as m
from fed_protocol.local_client import LocalClient
from fed_protocol.operations import Operation
from noisy_learning.arrays import Arrays
from strategies.engine.secure_sums import GroupTooSmallError
from strategies.fedsgd.planner import Step
from strategies.fedsgd.stepwise import ChunkRequest, StepStrategy


class Gradient(Operation):
    name, message_type = "gradient", m.GRADIENT
    discloses = "A chunk's gradient, size and mean loss, with the buffers after its forward pass"
    summed, whole_shard = True, False
    Request = ChunkRequest

    @dataclass
    class Reply:
        gradient: Arrays
        loss: float
        num_examples: int

    def run(self, client: LocalClient, request: ChunkRequest) -> Reply:
        return self.Reply(*request.gradient_at(client), request.count)


class Chunked(StepStrategy):
    description = (
        "each step pools the gradients of up to {settings.window} clients, "
        "in {settings.order} order."
    )
    operations = (Gradient(),)

    def take_step(self, weights: Arrays, step: Step) -> Arrays:
        requests = {
            self.by_name[chunk.client]: ChunkRequest(weights, chunk.epoch, chunk.start, chunk.size)
            for chunk in step
        }
        try:
            mean = self.round.mean(Gradient(), requests, lambda client: requests[client].count)
        except GroupTooSmallError:
            if len(self.round.present) < self.settings.min_group:
                raise
            self.put_back(step)
            return weights
        if not mean:
            return weights
        self.round.count(sum(c.size for c in step if c.client not in self.round.absent), mean.loss)
        return self.update.step(weights, mean.gradient, self.carried, self.step_at())

    def most_at_once(self) -> int | None:
        return self.settings.window
