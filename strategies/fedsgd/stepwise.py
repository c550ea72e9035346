"""What the two step strategies share: a plan of chunks, made again when a client drops out."""

from abc import abstractmethod
from collections import deque
from dataclasses import dataclass

from fed_protocol import messages as m
from fed_protocol.local_client import LocalClient
from noisy_learning.arrays import Arrays
from noisy_learning.training.randomness import rng_for
from strategies.engine.base import RoundStrategy, Traffic
from strategies.engine.round import Round
from strategies.fedsgd.planner import Chunk, Step, cut, plan_steps, plan_wide_steps


@dataclass
class ChunkRequest:
    arrays: Arrays
    epoch: int
    start: int
    count: int

    def gradient_at(self, client: LocalClient) -> tuple[Arrays, float]:
        return client.gradient(self.arrays, self.epoch, self.start, self.count)


class StepStrategy(RoundStrategy):
    stepwise = True

    @abstractmethod
    def take_step(self, weights: Arrays, step: Step) -> Arrays: ...

    def train_round(self, weights: Arrays) -> Arrays:
        while step := self._next_step():
            weights = self.take_step(weights, step)
        return weights

    def refusal(self, clients: int) -> str | None:
        if self.settings.window > self.settings.batch_size:
            return "Each client in a step needs a sample: --window cannot exceed --batch-size."
        return super().refusal(clients)

    def planned(self, coming: Round) -> tuple[int, int]:
        """Count a round's steps and chunks. The real round begins afresh."""
        self.begin_round(coming)
        return len(self._steps), sum(map(len, self._steps))

    def traffic(self, coming: Round, weights: Arrays) -> Traffic:
        steps, chunks = self.planned(coming)
        masked = self.settings.secure_aggregation
        return Traffic(
            steps, (1 + masked) * steps, (2 + masked) * chunks * m.encoded_bytes(weights)
        )

    def begin_round(self, this_round: Round) -> None:
        super().begin_round(this_round)
        self.by_name = {client.name: client for client in this_round.clients}
        # With fewer clients than the window, larger chunks keep the batch size.
        self._window = max(1, min(self.settings.window, len(this_round.present)))
        share, epochs = self.settings.batch_size // self._window, self.settings.local_epochs
        self._rng = rng_for(self.settings.seed, this_round.progress.round, "plan")
        self._taken = 0
        self._plan(
            [
                chunk
                for c in this_round.present
                for chunk in cut(c.name, c.size, max(share, c.facts.min_chunk), epochs)
            ]
        )

    def _next_step(self) -> Step:
        """Return the next step's chunks, or none at the end of the round."""
        if len(self.round.absent) != self._absences:
            self._plan([chunk for step in self._steps for chunk in step])
        self._taken += 1
        return self._steps.popleft() if self._steps else []

    def put_back(self, chunks: list[Chunk]) -> None:
        """Return chunks whose work was lost with a client. The next plan includes them."""
        self._taken -= 1
        self._steps.appendleft(chunks)

    def step_at(self) -> float:
        """The share of the planned training that was done before the current step."""
        within_round = (self._taken - 1) / (self._taken + len(self._steps))
        return (self.round.progress.round - 1 + within_round) / self.round.progress.rounds

    def _plan(self, chunks: list[Chunk]) -> None:
        queues: dict[str, list[Chunk]] = {client.name: [] for client in self.round.present}
        for chunk in chunks:
            if chunk.client in queues:
                queues[chunk.client].append(chunk)
        steps = plan_steps(queues, self._window, self.settings.order, self._rng)
        fewest = self.settings.min_group if self.settings.secure_aggregation else 1
        if any(len(step) < fewest for step in steps) and len(queues) >= fewest:
            steps = plan_wide_steps(queues, fewest, len(steps), self._rng)
        self._steps = deque(steps)
        self._absences = len(self.round.absent)
