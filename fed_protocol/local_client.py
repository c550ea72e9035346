"""A client as an operation sees it."""

from abc import ABC, abstractmethod

from fed_protocol.job import Job
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.shard import Shard
from noisy_learning.arrays import Arrays
from noisy_learning.data.samples import Samples
from noisy_learning.linear.features import Floats
from noisy_learning.methods.base import Progress, State
from noisy_learning.privacy.accounting import Release
from noisy_learning.training.learner import GradientHook


class LocalClient(ABC):
    """One client during one request. It trains with the run's model, method and optimiser.

    `weights` are a model's flat arrays. `weights["parameters"]`, of shape (parameters,) and type
    float32, is all that is trained; `buffers` and `counters` are there if the model has any.

    Attributes:
        job: The run: `job.settings` has its settings, and `job.task` its classes.
        progress: The round, and how many were planned.
    """

    job: Job
    progress: Progress
    is_deployed: bool
    release: Release | None  # under differential privacy, what this request may take
    summary: Arrays  # the method's, which goes along with the reply

    @property
    @abstractmethod
    def samples(self) -> Samples:
        """The client's shard. `samples.device` is where it computes."""

    @property
    @abstractmethod
    def shard(self) -> Shard: ...

    @property
    @abstractmethod
    def shareable_task(self) -> Task:
        """The shard's, without any statistic of fewer rows than its `min-chunk`."""

    @abstractmethod
    def train(self, weights: Arrays, hook: GradientHook | None = None) -> tuple[Arrays, float]:
        """Run the local epochs from `weights`, and return the new weights and the mean loss.

        Args:
            hook: Called as `hook(parameters, gradient)` before each optimiser step, with two
                tensors of shape (parameters,). It may change `gradient` in place.
        """

    @abstractmethod
    def gradient(self, weights: Arrays, epoch: int, start: int, count: int) -> tuple[Arrays, float]:
        """Return a chunk's mean gradient, laid out like `weights`, and its mean loss.

        The chunk is `count` samples from `start`, in the client's order for that epoch.
        """

    @abstractmethod
    def clipped_gradient(self, weights: Arrays) -> Arrays:
        """Under `epsilon`, sum the gradients of a secret sample, each clipped to length 1."""

    @abstractmethod
    def score(self, weights: Arrays) -> tuple[int, float, float]:
        """Return the size of the held-out part (or else the shard), its accuracy and its loss."""

    @abstractmethod
    def predictions(self, weights: Arrays) -> tuple[Floats, Ints]:
        """Return the logits, samples x classes, and the labels of the samples that it scores on."""

    @abstractmethod
    def prepare(self, weights: Arrays) -> None:
        """Run the method's `prepare`, which `train` does by itself."""

    @abstractmethod
    def summarise(self, weights: Arrays) -> None:
        """Run the method's `summarise`, which `train` does by itself."""

    @abstractmethod
    def load_state(self) -> State:
        """Return the tensors that the strategy last saved here, or `{}`."""

    @abstractmethod
    def save_state(self, state: State) -> None:
        """Keep tensors for later rounds and for a resume. They never leave the client.

        If the server takes no reply from this client in this round, the state before it is back.
        """
