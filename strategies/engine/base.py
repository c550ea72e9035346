"""What our strategies add to Flower's: client operations, and state to checkpoint."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, NoReturn

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.operations import Operation, Train, array_fields
from fed_protocol.terms import Plan
from fedsift_base.events import log
from fedsift_base.options import Options
from noisy_learning.arrays import Arrays
from noisy_learning.methods.base import Method
from noisy_learning.privacy.accounting import Release
from strategies.engine.protection import Protection
from strategies.engine.round import Round


class Traffic(NamedTuple):
    steps: int  # updates of the global model
    trips: int  # to a client and back, one after the other
    bytes: int  # of models, gradients and optimiser state, up and down


@dataclass(frozen=True)
class FinalModel:
    """A model as it is scored and saved."""

    weights: Arrays
    audit: Arrays = field(default_factory=dict)  # what a leave-one-out audit needs
    removal: Arrays = field(default_factory=dict)  # what takes a sample out of a linear head
    is_exact: bool = False  # the optimum of a stated objective, which no temperature may move


class RoundStrategy(Strategy):
    """Who trains when, and how the results are combined. Define `train_round`.

    The engine samples the clients, screens their replies, scores and checkpoints. Flower's hooks
    work instead of `train_round`: after `begin_round`, `configure_train` and `aggregate_train`
    alternate until the first returns no messages. Build those with `self.round.request`.

    Attributes:
        operations: What it asks of clients, the main one first.
        Options: Its own settings, which arrive as `self.options`.
        description: A line for the log as a run starts. It may name `{settings.x}`, `{options.x}`.
        round: The round that is being played.
        carried: Arrays that must survive a resume. Keep nothing else on `self` between rounds.
        settings: The run's settings, such as `settings.lr`.

    Example:
        class Averaging(RoundStrategy):
            def train_round(self, weights):
                mean = self.round.mean(Train(), Train.Request(weights))
                return mean.arrays if mean else weights
    """

    Options: ClassVar[type[Options]] = Options
    operations: tuple[Operation, ...] = (Train(),)
    description: ClassVar[str] = ""
    stepwise: ClassVar[bool] = False
    uses_optimizer: bool = True

    round: Round
    tensor_sizes: list[int]  # of the trained tensors that make up the flat parameters

    def __init__(self, job: Job, method: Method, options: Any) -> None:
        self.job = job
        self.settings = job.settings
        self.method = method
        self.options = options
        self.update = job.update()
        self.carried: Arrays = {}
        self.protection = Protection(job)

    def train_round(self, weights: Arrays) -> Arrays:
        """Return the model after this round. Do not change `weights` in place.

        `weights["parameters"]` has shape (parameters,) and type float32.
        """
        number, grid = self.round.progress.round, self.round.grid
        arrays, config = m.to_record(weights), ConfigRecord()
        while requests := list(self.configure_train(number, arrays, config, grid)):
            aggregate, _ = self.aggregate_train(number, self.round.send(grid, requests))
            arrays = arrays if aggregate is None else aggregate
        return m.from_record(arrays)

    def begin_round(self, this_round: Round) -> None:
        self.round = this_round

    @classmethod
    def defaults(cls) -> Mapping[str, Any]:
        """Return run settings that apply unless the user sets them."""
        return {}

    def spline_columns(self) -> tuple[int, ...]:
        """The features that a linear model may bend."""
        return ()

    def final_model(self, weights: Arrays, carried: Arrays) -> FinalModel:
        """What the run leaves, if it ends with these."""
        return FinalModel(self.update.result(weights, carried))

    def own_models(self, carried: Arrays) -> dict[str, FinalModel]:
        """Each client's, by name, if they do not share one. They are scored in its place."""
        return {}

    def refusal(self, clients: int) -> str | None:
        """Return the reason why a run with this many clients a round cannot work, if any."""
        if self.method.overrides("weigh"):
            return (
                f"{self.settings.method} sets the weights of an average of models, which "
                f"{self.settings.strategy} does not take. Use fedavg or weighted-fedavg."
            )
        return None

    def why_excluded(self, client: m.Client) -> str | None:
        """Return the reason why `client` can take part in no round, if there is one."""
        facts = client.facts
        for operation in self.operations:
            if facts.refuses and operation.is_among(facts.refuses):
                return f"refuses the operation {operation.name}"
            is_sampled = operation.noised and operation.message_type == m.GRADIENT
            needs_consent = not operation.whole_shard or (is_sampled and not facts.privacy.epsilon)
            if needs_consent and not facts.allows_gradients:
                return "does not answer gradient requests"
            if not operation.whole_shard and client.size < facts.min_chunk:
                return f"has fewer samples than its smallest chunk, {facts.min_chunk}"
        return self.excuse(client)

    def excuse(self, client: m.Client) -> str | None:
        """Another name under which a subclass may add to `why_excluded`."""
        return None

    def planned_releases(self, sizes: Sequence[int]) -> Plan:
        """Under `epsilon`, all that the run asks of one client, by operation.

        Only the ratios of the noise multipliers count: they are scaled to fit the budget. By
        default each client trains by DP-SGD, at the rate that gives the mean client the batch size.
        """
        batches = max(round(sum(sizes) / len(sizes) / self.settings.batch_size), 1)
        steps = self.job.horizon * self.settings.local_epochs * batches
        return {self.operations[0].name: Release(1.0, 1 / batches, steps)}

    def most_at_once(self) -> int | None:
        """How many clients can work at the same time, if not all."""
        return None

    def traffic(self, coming: Round, weights: Arrays) -> Traffic:
        """Estimate a round's cost. By default it is one exchange, of arrays as large as a model."""
        operation = self.operations[0]
        models = len(array_fields(operation.Request) + array_fields(operation.Reply))
        masked = self.settings.secure_aggregation  # a reply doubles, and a member opens the sum
        models += masked * len(array_fields(operation.Reply))
        return Traffic(1, 1 + masked, len(coming.clients) * models * m.encoded_bytes(weights))

    def summary(self) -> None:
        if line := self.description.format(settings=self.settings, options=self.options):
            log.info("%s: %s", self.settings.strategy, line)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # the engine scores each round

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return None

    def start(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("Flower's loop makes one exchange a round. Use fedsift.run instead.")
