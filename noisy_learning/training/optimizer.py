"""Optimisers, learning-rate schedules and weight averaging, over flat weights and plain state."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from noisy_learning.arrays import COUNTERS, PARAMETERS, Arrays, copy_of, under_prefix, with_prefix

FINAL_SHARE = 0.01  # of the rate; above zero, so that an extended run still learns
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda t: 1.0,
    "cosine": lambda t: FINAL_SHARE + (1 - FINAL_SHARE) * (1 + math.cos(math.pi * t)) / 2,
    "linear": lambda t: FINAL_SHARE + (1 - FINAL_SHARE) * (1 - t),
    "step": lambda t: 1.0 if t < 0.5 else 0.1 if t < 0.75 else FINAL_SHARE,
}
OPTIMIZER, AVERAGE, UPDATES = "optimizer", "average", "updates"
AVERAGE_WARM_UP = 10

# torch's update rules, with the choices that no setting changes.
_sgd = partial(sgd, dampening=0.0, nesterov=False, foreach=False, maximize=False)
_adam = partial(adam, beta2=0.999, eps=1e-8, amsgrad=False, foreach=False, maximize=False)


@dataclass(frozen=True)
class Optimizer:
    name: str = "sgd"
    lr: float = 0.01
    momentum: float = 0.9
    weight_decay: float = 5e-4
    schedule: str = "constant"

    def fresh_state(self, parameters: Tensor) -> dict[str, Tensor]:
        if self.name == "sgd":
            return {"momentum": torch.zeros_like(parameters)}
        moments = {name: torch.zeros_like(parameters) for name in ("first", "second")}
        return {**moments, "steps": torch.zeros(1, device="cpu")}

    def rate(self, t: float) -> float:
        return self.lr * SCHEDULES[self.schedule](min(t, 1.0))

    def step(
        self, parameters: Tensor, gradient: Tensor, state: dict[str, Tensor], t: float
    ) -> None:
        """Update `parameters` and `state` in place, at the rate for the share `t` of training."""
        tuning: dict[str, Any] = {"lr": self.rate(t), "weight_decay": self.weight_decay}
        if self.name == "sgd":
            _sgd([parameters], [gradient], [state["momentum"]], momentum=self.momentum, **tuning)
            return
        first, second, steps = [state["first"]], [state["second"]], [state["steps"]]
        tuning |= {"beta1": self.momentum, "decoupled_weight_decay": self.name == "adamw"}
        _adam([parameters], [gradient], first, second, [], steps, **tuning)


@dataclass(frozen=True)
class GlobalUpdate:
    """What happens to the global model at each update, wherever that is computed.

    `carried` is all that must go from one update to the next: the optimiser's state, and the
    running average of the weights.
    """

    optimizer: Optimizer
    averaging: float

    def fresh(self, weights: Arrays, *, with_optimizer: bool) -> Arrays:
        carried: Arrays = {}
        if with_optimizer:
            state = self.optimizer.fresh_state(torch.from_numpy(weights[PARAMETERS].copy()))
            carried |= with_prefix(OPTIMIZER, {name: t.numpy() for name, t in state.items()})
        if self.averaging:
            carried |= with_prefix(AVERAGE, copy_of(weights))
            carried[UPDATES] = np.zeros(1, dtype=np.int64)
        return carried

    def step(self, weights: Arrays, mean: Arrays, carried: Arrays, t: float) -> Arrays:
        """Return the weights after one step along `mean`, a gradient with its buffers."""
        stepped = mean | {PARAMETERS: weights[PARAMETERS].copy()}
        state = {name: torch.from_numpy(a) for name, a in under_prefix(OPTIMIZER, carried).items()}
        gradient = torch.from_numpy(mean[PARAMETERS])
        self.optimizer.step(torch.from_numpy(stepped[PARAMETERS]), gradient, state, t)
        self.average_in(stepped, carried)
        return stepped

    def average_in(self, weights: Arrays, carried: Arrays) -> None:
        if not self.averaging:
            return
        # A short memory at first keeps the untrained weights out of a short run's result.
        updates = int(carried[UPDATES][0])
        decay = min(self.averaging, updates / (updates + AVERAGE_WARM_UP))
        carried[UPDATES] += 1
        for name, average in under_prefix(AVERAGE, carried).items():
            change = weights[name] - average
            average += change if name == COUNTERS else (1 - decay) * change

    def result(self, weights: Arrays, carried: Arrays) -> Arrays:
        """The model that is scored and saved."""
        return under_prefix(AVERAGE, carried) if self.averaging else weights
