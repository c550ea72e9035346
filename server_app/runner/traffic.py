"""What a round will cost, worked out before the first one."""

from dataclasses import dataclass

from fed_protocol import messages as m
from noisy_learning.arrays import Arrays
from server_app.runner.preflight import Plan
from strategies.cycle import Cycle
from strategies.engine.loop import Checkpoint, Turnout, open_round
from strategies.fedsgd.semi_centralized import SemiCentralized
from strategies.fedsgd.stepwise import StepStrategy


@dataclass(frozen=True)
class Traffic:
    steps: int  # updates of the global model
    trips: int  # to a client and back, one after the other
    bytes: int  # of models, gradients and optimiser state, up and down

    def __str__(self) -> str:
        size = f"{self.bytes / 1e6:,.{2 if self.bytes < 1e7 else 0}f} MB"
        return f"{self.steps:,} step(s), {self.trips:,} round trip(s) in a row and {size}"


def next_round(plan: Plan, turnout: Turnout, before: Checkpoint) -> Traffic:
    strategy, model = plan.strategy, _size(before.weights)
    coming = open_round(strategy, turnout, before)
    asked = len(coming.clients)
    if isinstance(strategy, StepStrategy):
        strategy.begin_round(coming)  # the real round begins it afresh
        widths = [len(step) for step in iter(strategy.next_step, [])]
        steps, chunks = len(widths), sum(widths)
        trips, total = steps, 2 * chunks * model
        if isinstance(strategy, SemiCentralized):
            trips = chunks
            total += (chunks - steps) * model + 2 * steps * _size(before.carried)
        passes = sum(map(strategy.method.overrides, ("prepare", "summarise")))
        trips, total = trips + passes, total + passes * asked * model
    else:
        steps = trips = asked if isinstance(strategy, Cycle) else 1
        total = 2 * asked * model
    if plan.federation.test is None:
        scoring = [client for client in turnout.clients if client.facts.holdout]
        trips, total = trips + 1, total + len(scoring) * model
    return Traffic(steps, trips, total)


def _size(arrays: Arrays) -> int:
    return sum(m.encoded_bytes(array) for array in arrays.values())
