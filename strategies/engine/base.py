"""What our strategies add to Flower's: several exchanges a round, and state to checkpoint."""

from collections.abc import Iterable
from typing import Any, ClassVar, NoReturn

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fed_protocol.job import Job
from fed_protocol.messages import Client
from fedsift_base.options import Options
from noisy_learning.arrays import Arrays
from noisy_learning.methods.base import Method
from strategies.engine.round import Round

Aggregate = tuple[ArrayRecord | None, MetricRecord | None]


class RoundStrategy(Strategy):
    """After `begin_round`, the loop alternates `configure_train` and `aggregate_train` until the
    first returns no messages. Build those with `self.round.request`. Only sound replies arrive.

    Whatever must survive a resume goes into `carried`.
    """

    Options: ClassVar[type[Options]] = Options
    stepwise: ClassVar[bool] = False

    round: Round
    tensor_sizes: list[int]  # of the trained tensors that make up the flat parameters

    def __init__(self, job: Job, method: Method, options: Any) -> None:
        self.job = job
        self.settings = job.settings
        self.method = method
        self.options = options
        self.update = job.update()
        self.carried: Arrays = {}

    def refusal(self, clients: int) -> str | None:
        """Return the reason why a run with this many clients a round cannot work, if any."""
        if self.method.overrides("weigh"):
            return (
                f"{self.settings.method} sets the weights of an average of models, which "
                f"{self.settings.strategy} does not take. Use fedavg or weighted-fedavg."
            )
        return None

    def excuse(self, client: Client) -> str | None:
        """Return the reason why `client` can take part in no round, if there is one."""
        return None

    def most_at_once(self) -> int | None:
        """How many clients can work at the same time, if not all."""
        return None

    def begin_round(self, this_round: Round) -> None:
        self.round = this_round

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # the server scores each round on the test set

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return None

    def start(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("Flower's loop makes one exchange a round. Use fedsift.run instead.")
