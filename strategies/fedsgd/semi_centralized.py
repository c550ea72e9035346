"""The chunked plan without arithmetic at the server: a step's last client, the host, updates.

From "A Novel Neural Network-Based Federated Learning System for Imbalanced and Non-IID Data".
"""

from dataclasses import dataclass, field

from fed_protocol import messages as m
from fed_protocol.local_client import LocalClient
from fed_protocol.operations import Operation
from noisy_learning.arrays import Arrays, add_weighted, copy_of, mean_of
from strategies.engine.base import Traffic
from strategies.engine.round import Round
from strategies.fedsgd.planner import Step
from strategies.fedsgd.stepwise import ChunkRequest, StepStrategy


class Handoff(Operation):
    """Add a chunk to the running sums and hand them on or, as the host, take the step."""

    name, message_type = "handoff", m.HANDOFF
    discloses = (
        "The running sums of a step's gradients, buffers and losses; from the step's last client, "
        "the new model and optimiser state instead"
    )
    whole_shard = False

    @dataclass
    class Request(ChunkRequest):
        running_count: int
        running_loss: float
        gradient: Arrays = field(default_factory=dict)
        carried: Arrays = field(default_factory=dict)  # for the host
        step_at: float | None = None  # likewise

    @dataclass
    class Reply:
        num_examples: int
        loss: float
        gradient: Arrays = field(default_factory=dict)
        arrays: Arrays = field(default_factory=dict)
        carried: Arrays = field(default_factory=dict)

    def run(self, client: LocalClient, request: Request) -> Reply:
        gradient, loss = request.gradient_at(client)
        total, carried = copy_of(request.gradient), copy_of(request.carried)
        add_weighted(total, gradient, request.count)
        count = request.running_count + request.count
        loss = (request.running_loss * request.running_count + loss * request.count) / count
        if request.step_at is None:
            return self.Reply(count, loss, total)
        mean, update = mean_of(total, count), client.job.update()
        weights = update.step(request.arrays, mean, carried, request.step_at)
        return self.Reply(count, loss, arrays=weights, carried=carried)

    def expected(self, request: Request) -> dict[str, Arrays]:
        if request.step_at is None:
            return {"gradient": request.arrays}
        return {"arrays": request.arrays, "carried": request.carried}


class SemiCentralized(StepStrategy):
    description = (
        "up to {settings.window} clients hand on a running gradient, which they can see, "
        "and the last takes the step."
    )
    operations = (Handoff(),)

    def take_step(self, weights: Arrays, step: Step) -> Arrays:
        running, added = Handoff.Reply(0, 0.0), Step()
        for chunk in step:
            client, count = self.by_name[chunk.client], sum(each.size for each in added)
            place = chunk.epoch, chunk.start, chunk.size
            request = Handoff.Request(weights, *place, count, running.loss, running.gradient)
            if chunk is step[-1]:
                request.carried, request.step_at = self.carried, self.step_at()
            if replies := self.round.ask(Handoff(), {client: request}):
                running = replies[client]
                added.append(chunk)
        if not running.arrays:  # the host is gone, and the step with it
            self.put_back(added)
            return weights
        self.carried = running.carried
        self.round.count(sum(chunk.size for chunk in added), running.loss)
        return running.arrays

    def most_at_once(self) -> int | None:
        return 1

    def traffic(self, coming: Round, weights: Arrays) -> Traffic:
        steps, chunks = self.planned(coming)
        models = (3 * chunks - steps) * m.encoded_bytes(weights)
        return Traffic(steps, chunks, models + 2 * steps * m.encoded_bytes(self.carried))
