"""The two ways in which a client trains with a method: local epochs, and one chunk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import torch
from torch import Tensor, nn

from noisy_learning.arrays import Arrays
from noisy_learning.data.samples import Samples
from noisy_learning.methods.base import Method, Moment, Progress, State
from noisy_learning.training.devices import keep_freed_memory
from noisy_learning.training.network import Network
from noisy_learning.training.optimizer import Optimizer
from noisy_learning.training.randomness import rng_for, seed_for, seeded_torch

GradientHook = Callable[[Tensor, Tensor], None]  # flat parameters, and their gradient to change


@dataclass(frozen=True)
class Visit:
    """One request to one client."""

    client: str
    samples: Samples
    weights: Arrays
    state: State
    advice: Arrays
    progress: Progress


@dataclass(frozen=True)
class Trained:
    weights: Arrays
    state: State
    summary: Arrays
    loss: float


@lru_cache(maxsize=4096)
def sample_order(seed: int, client: str, round_number: int, epoch: int, size: int) -> Tensor:
    """The order in which a client goes through its shard, under every strategy."""
    return torch.from_numpy(rng_for(seed, client, round_number, epoch, "order").permutation(size))


class Learner:
    """Serves any number of clients, one at a time, with one copy of the model."""

    def __init__(
        self, method: Method, make_network: Callable[[], Network], optimizer: Optimizer, seed: int
    ) -> None:
        keep_freed_memory()
        self.method = method
        self._make_network = make_network
        self.optimizer = optimizer
        self._seed = seed
        self._round = 0
        self.network = make_network()

    def train(
        self, visit: Visit, epochs: int, batch_size: int, hook: GradientHook | None = None
    ) -> Trained:
        """Run local epochs with a fresh optimiser."""
        network, samples, state = self.load(visit), visit.samples, visit.state
        optimizer, parameters, gradient = self.optimizer, network.parameters, network.gradient
        optimizer_state = optimizer.fresh_state(parameters)
        total = torch.zeros((), device=network.device)
        for epoch in range(epochs):
            moment = self.moment(visit, epoch, "train")
            with seeded_torch(moment.seed, network.device):
                with torch.no_grad():
                    state = self.method.prepare(network.module, samples, state, moment)
                batches = self._order(visit, epoch).to(network.device).split(batch_size)
                for number, indices in enumerate(batches):
                    total.add_(self._backward(samples, indices, state, moment), alpha=len(indices))
                    self.method.adjust_gradient(network.module, state, moment)
                    if hook:
                        hook(parameters, gradient)
                    done = moment.round - 1 + (epoch + number / len(batches)) / epochs
                    optimizer.step(parameters, gradient, optimizer_state, done / moment.rounds)
        with torch.no_grad():
            self.method.adjust_update(network.module, state, moment)
        weights = network.weights()
        state, summary = self._summarise(visit, state, epochs - 1)
        return Trained(weights, state, summary, float(total) / (epochs * len(samples)))

    def gradient(self, visit: Visit, epoch: int, start: int, count: int) -> tuple[Arrays, float]:
        """Return the gradient, with the model's buffers, and the loss of one chunk."""
        network = self.load(visit)
        indices = self._order(visit, epoch)[start : start + count].to(network.device)
        moment = self.moment(visit, 0, "chunk", epoch, start)
        with seeded_torch(moment.seed, network.device):
            loss = self._backward(visit.samples, indices, visit.state, moment)
        return network.gradient_and_buffers(), float(loss)

    def prepare(self, visit: Visit) -> State:
        network, moment = self.load(visit), self.moment(visit, 0, "prepare")
        with seeded_torch(moment.seed, network.device), torch.no_grad():
            return self.method.prepare(network.module, visit.samples, visit.state, moment)

    def summarise(self, visit: Visit) -> tuple[State, Arrays]:
        self.load(visit)
        return self._summarise(visit, visit.state, 0)

    def _summarise(self, visit: Visit, state: State, epoch: int) -> tuple[State, Arrays]:
        moment = self.moment(visit, epoch, "summarise")
        with seeded_torch(moment.seed, self.network.device), torch.no_grad():
            return self.method.summarise(self.network.module, visit.samples, state, moment)

    def load(self, visit: Visit) -> Network:
        self.network.load(visit.weights)
        if not self.network.module.training:
            self.network.module.train()
        return self.network

    def _backward(self, samples: Samples, indices: Tensor, state: State, moment: Moment) -> Tensor:
        self.network.gradient.zero_()
        loss = self.method.loss(self.network.module, samples.batch(indices), state, moment)
        loss.backward()
        self.network.collect_gradient()
        return loss.detach()

    def _order(self, visit: Visit, epoch: int) -> Tensor:
        if visit.progress.round != self._round:
            self._round = visit.progress.round
            sample_order.cache_clear()
        return sample_order(self._seed, visit.client, self._round, epoch, len(visit.samples))

    def moment(self, visit: Visit, epoch: int, *place: int | str) -> Moment:
        @cache
        def global_model() -> nn.Module:
            self._reference.load(visit.weights)
            return self._reference.module

        progress = visit.progress
        seed = seed_for(self._seed, visit.client, progress.round, epoch, *place)
        lr = self.optimizer.rate(progress.t)
        return Moment(progress.round, progress.rounds, epoch, visit.advice, seed, global_model, lr)

    @cached_property
    def _reference(self) -> Network:
        network = self._make_network()
        network.module.eval()
        return network
