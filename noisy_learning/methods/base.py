"""The interface of a noisy-label method. A method owns no loop, optimiser or message."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from fedsift_base.options import Options
from noisy_data.schema.task import Task
from noisy_learning.arrays import Arrays, ArraySpec
from noisy_learning.data.samples import Batch, Samples

State = dict[str, Tensor]
"""What a client keeps between rounds. It starts empty and never leaves the client."""

Summaries = Mapping[str, Arrays]  # by client


@dataclass(frozen=True)
class Progress:
    """Where the run is.

    Attributes:
        round: From 1.
        rounds: As first planned. An extended run goes past it.
    """

    round: int
    rounds: int

    @property
    def t(self) -> float:
        """The share of the planned training done before this round."""
        return min((self.round - 1) / self.rounds, 1.0)


@dataclass(frozen=True)
class Moment(Progress):
    """Where a client is in the run, and what it was sent.

    Attributes:
        epoch: Of this round, from 0; always 0 under a step strategy.
        advice: What the method's `advice` returned at the server, for this round.
        global_model: Call it for a copy of the model as it arrived, in eval mode.
        lr: The learning rate as this round begins, after the schedule.
    """

    epoch: int
    advice: Arrays
    seed: int
    global_model: Callable[[], nn.Module]
    lr: float = 0.0

    @cached_property
    def rng(self) -> np.random.Generator:
        """Seeded by seed, client, round and step. So is torch's generator, for device draws."""
        return np.random.default_rng(self.seed)


@dataclass(frozen=True)
class Setup:
    """What a method knows about the run, as `self.setup`.

    Attributes:
        task: The class names and the inputs' shape.
        strategy: Its name.
        stepwise: Whether clients return gradients of chunks, not models trained for epochs.
        architecture: Call it for an untrained model, to learn its layers from.
        local_epochs: Passes over a shard in a round.
    """

    task: Task
    strategy: str
    stepwise: bool
    architecture: Callable[[], nn.Module] = nn.Identity
    local_epochs: int = 1

    @property
    def classes(self) -> int:
        return len(self.task.classes)


class Method(ABC):
    """How to learn from noisy labels. Only `loss` is required.

    One instance serves many clients, so keep nothing on `self` that changes: a client's memory is
    its `state`, and the server's is `memory`. Both are checkpointed.

    Attributes:
        Options: Its own settings, which arrive as `self.options`.
        setup: What it knows about the run.
        advises_from_sums: Whether `advise` also works under secure aggregation. There it gets one
            summary, of what `summary_spec` declares: sums of arrays, and means of single numbers.

    Example:
        class Smoothed(Method):
            def loss(self, model, batch, state, moment):
                logits = model(batch.inputs)  # (samples, classes)
                return cross_entropy(logits, batch.labels, label_smoothing=0.1)
    """

    Options: ClassVar[type[Options]] = Options
    advises_from_sums: ClassVar[bool] = False

    def __init__(self, options: Any, setup: Setup) -> None:
        self.options = options
        self.setup = setup

    def refusal(self) -> str | None:
        """Return the reason why the method cannot work in `self.setup`, if there is one."""
        return None

    def defaults(self) -> Mapping[str, Any]:
        """Return run settings, such as `lr-schedule`, that apply unless the user sets them."""
        return {}

    def build(self, make_model: Callable[[], nn.Module]) -> nn.Module:
        """Return all that is trained as one module, whose output is the prediction's logits."""
        return make_model()

    # At a client

    def prepare(self, model: nn.Module, samples: Samples, state: State, moment: Moment) -> State:
        """Return the new state. Runs without gradients before each epoch or stepwise round."""
        return state

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        """Return the batch's mean loss. Leave `state` as it is, and read no value from a GPU."""

    def adjust_gradient(self, model: nn.Module, state: State, moment: Moment) -> None:
        """Change the parameters' `grad` in place, before each step of the local epochs."""
        return

    def adjust_update(self, model: nn.Module, state: State, moment: Moment) -> None:
        """Change the parameters in place, after the local epochs and before they are sent."""
        return

    def summarise(
        self, model: nn.Module, samples: Samples, state: State, moment: Moment
    ) -> tuple[State, Arrays]:
        """Return the new state and a few numbers for the server. Runs after the round's training.

        Single numbers go into metrics.jsonl; `noise_rate` also into summary.json.
        """
        return state, {}

    # At the server

    def summary_spec(self) -> Mapping[str, ArraySpec]:
        """Declare arrays that `summarise` may send. A client whose array differs is left out.

        Arrays that are not declared pass unchecked, and may take 4 MiB in all.
        """
        return {}

    def advise(
        self, summaries: Summaries, sizes: Mapping[str, int], memory: Arrays, progress: Progress
    ) -> Arrays:
        """Return the new memory, given the round's summaries and all clients' sizes, by name."""
        return memory

    def advice(self, client: str, memory: Arrays) -> Arrays:
        """Return what `client` is told at the start of a round."""
        return {}

    def select(self, clients: list[str], memory: Arrays, progress: Progress) -> list[str]:
        """Return the clients that may take part in this round, before any sampling."""
        return clients

    def weigh(
        self,
        weights: Mapping[str, float],
        parameters: Mapping[str, list[np.ndarray]],
        memory: Arrays,
        progress: Progress,
    ) -> Mapping[str, float]:
        """Return new averaging weights, given each client's trained tensors, flattened.

        Only the two FedAvg strategies call this. They then hold all replies in memory.
        """
        return weights

    def overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Method, hook)
