"""The server half of `lbfgs`. The first round also makes the exchanges that L-BFGS starts from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from fed_protocol.messages import Client
from fed_protocol.settings import Settings
from fedsift_base.events import emit, log
from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import PARAMETERS, Arrays, under_prefix, with_prefix
from noisy_learning.linear import server
from noisy_learning.linear.record import FITTED
from noisy_learning.training.devices import blas_threads
from strategies.engine.base import FinalModel, RoundStrategy, Traffic
from strategies.engine.round import Round
from strategies.lbfgs.operations import SUMS, Gram, SmallShard, Sums

# The methods that it takes, and the most steps in a round. `ce` goes on to the exact optimum, while
# `sift`'s targets are estimates, which further steps would only fit more closely.
STEPS = {"sift": 4, "ce": 30}
WIDEST = 4096  # features; the Gram matrix grows with their square
OPENING_EXCHANGES = 7
UNUSED = (
    "lr",
    "momentum",
    "weight-decay",
    "lr-schedule",
    "optimizer",
    "batch-size",
    "local-epochs",
)
FIT, POSITION = "fit", "position"  # prefixes in `carried`
BY_STAGE = {operation.stage: operation for operation in SUMS}


def trains(settings: Settings) -> bool:
    """Whether the model and the method are ones that it takes."""
    return settings.model == "linear" and settings.method in STEPS


class LBFGS(RoundStrategy):
    class Options(BaseOptions):
        penalty: float | None = Field(None, gt=0)  # 1 / C; unset, leave-one-out chooses it
        splines: bool = True  # for a table's numbers, if they validate better
        steps: int | None = Field(None, ge=1, le=1000)

    description = "a linear head from sums over whole shards, as if the data were pooled."
    operations = SUMS
    uses_optimizer = False

    @classmethod
    def defaults(cls) -> Mapping[str, Any]:
        return {"rounds": 3}

    @property
    def steps(self) -> int:
        return self.options.steps or STEPS[self.settings.method]

    def spline_columns(self) -> tuple[int, ...]:
        return self.job.model_task.input_type.numeric_features() if self.options.splines else ()

    def refusal(self, clients: int) -> str | None:
        settings, width = self.settings, self.job.blueprint().features
        if not trains(settings):
            return (
                "lbfgs trains --model linear with --method sift or ce. For "
                f"{settings.model} with {settings.method}, pass --strategy weighted-fedavg."
            )
        if settings.fraction < 1 or settings.weight_averaging:
            return "lbfgs needs every client's sums. Leave out --fraction and --weight-averaging."
        if width > WIDEST:
            return (
                f"lbfgs takes up to {WIDEST:,} features, and this data has {width:,}. Pass "
                "--backbone auto for images, or else --strategy weighted-fedavg."
            )
        return None

    def why_excluded(self, client: Client) -> str | None:
        # Secure aggregation takes the same group for every sum.
        masked = self.settings.secure_aggregation
        needed = (each for each in self.operations if masked or not isinstance(each, Gram))
        refused = [each.name for each in needed if each.is_among(client.facts.refuses)]
        return f"refuses the operation {refused[0]}" if refused else None

    def summary(self) -> None:
        super().summary()
        usual = Settings.parse(self.method.defaults()).model_dump()
        ignored = [name for name in UNUSED if self.settings.model_dump()[name] != usual[name]]
        if self.method.options != self.method.Options():
            ignored.append("method-options")
        if ignored:
            log.warning("lbfgs has no use for --%s.", ", --".join(ignored))

    def traffic(self, coming: Round, weights: Arrays) -> Traffic:
        steps, head = self.steps, weights[PARAMETERS].nbytes
        trips, size = steps, 2 * steps * head
        if not self.carried:  # half a Gram matrix goes up, and its eigenvectors come down
            trips += OPENING_EXCHANGES
            size += 6 * self.job.blueprint().features ** 2 + OPENING_EXCHANGES * head
        if self.settings.secure_aggregation:
            trips, size = 2 * trips, 3 * size // 2
        return Traffic(steps, trips, len(coming.clients) * size)

    def train_round(self, weights: Arrays) -> Arrays:
        state, steps = self._state(), 0
        with blas_threads(self.settings.threads):
            while self.round.present and steps < self.steps and not server.done(state):
                steps += server.operation(state) == "gradient"
                state = self._exchange(state)
        self.carried = with_prefix(POSITION, self._positions) | with_prefix(FIT, state)
        if steps:
            self.round.reports["penalty"] = server.logistic_penalty(state)
        weight, bias = server.head(state)
        return weights | {PARAMETERS: np.concatenate([weight.ravel(), bias])}

    def final_model(self, weights: Arrays, carried: Arrays) -> FinalModel:
        state, positions = under_prefix(FIT, carried), under_prefix(POSITION, carried)
        fitted = {name: place[1] for name, place in positions.items() if state["fitted"][place[0]]}
        audit = server.judge(state) | with_prefix(FITTED, fitted)
        return FinalModel(weights, audit, server.removal(state), is_exact=not state["sift"])

    def _state(self) -> Arrays:
        """The state so far, with a place for every client. Some may have joined since."""
        self._positions = under_prefix(POSITION, self.carried)
        for name, size in self.round.sizes.items():
            self._positions.setdefault(name, np.array([len(self._positions), size]))
        if state := under_prefix(FIT, self.carried):
            return server.with_clients(state, len(self._positions))
        return server.start(
            len(self._positions),
            self.job.blueprint().features,
            len(self.job.task.classes),
            sift=self.settings.method == "sift",
            penalty=self.options.penalty,
            numeric_columns=self.job.splines,
            exchanges=np.iinfo(np.int32).max,  # `rounds` ends it, so that a run can be extended
        )

    def _exchange(self, state: Arrays) -> Arrays:
        operation, requests = BY_STAGE[server.operation(state)], {}
        for client in self.round.present:
            known = server.request(state, self._position(client))
            if known is not None and not operation.is_among(client.facts.refuses):
                requests[client] = Sums.Request(known)
        is_first = not (self.round.samples or self.carried)
        if isinstance(operation, Gram) and is_first and not self.settings.secure_aggregation:
            width = self.job.blueprint().features
            for client in (c for c in requests if c.facts.deployed and c.size <= width):
                emit(SmallShard(client=client.name, samples=client.size, features=width))
        total = self.round.total(operation, requests)
        answered = [client for client in self.round.present if client in requests]
        if total and "gradient" in total.sums:
            samples = sum(client.size for client in answered)
            self.round.count(samples, float(total.sums["loss"]) / samples)
        sums = {name: np.asarray(each) for name, each in total.sums.items()} if total else {}
        return server.advance(state, sums, list(map(self._position, answered)))

    def _position(self, client: Client) -> int:
        return int(self._positions[client.name][0])
