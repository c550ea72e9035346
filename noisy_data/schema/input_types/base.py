"""What the rest of fedsift asks of a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from noisy_data.schema.task import Inputs, Task, save_array

Encode = Callable[[NDArray[Any]], NDArray[Any]]
Jpeg = Callable[[int], bytes]


class Moments(NamedTuple):
    """Of one channel or column."""

    count: int  # type: ignore[assignment]
    mean: float
    std: float


@dataclass(frozen=True)
class InputType(ABC):
    """How the inputs of `task` are stored, agreed on, batched, reviewed and predicted on.

    Attributes:
        name: Its key in `INPUT_TYPES`.
        noun: What a message calls such data, as in "cannot train on a table".
        is_image: Whether a model gets pixels, which suit convolutions and augmentation. Otherwise
            it gets a vector, of shape features x 1 x 1.
        takes_backbone: Whether a pretrained backbone can embed its `originals`.
        needs_backbone: Whether a model can read it in no other way.
        is_listed_in_audit: Whether the audit's CSV file has the cells of its `preview`.
        file: Where a shard keeps the inputs.
        reader: The import path of a function `(path, options, task, for_backbone) -> Listing` that
            reads new files for a prediction. It is a path because the bundle holds no importer.

    Example:
        >>> shard.manifest.task.input_type.describe()
        'grey images, 28 wide and 28 high'
    """

    name: ClassVar[str]
    noun: ClassVar[str]
    is_image: ClassVar[bool] = False
    takes_backbone: ClassVar[bool] = False
    needs_backbone: ClassVar[bool] = False
    is_listed_in_audit: ClassVar[bool] = False
    file: ClassVar[str] = "inputs.npy"
    reader: ClassVar[str]

    task: Task

    # Storage

    def save(self, path: Path, inputs: Inputs) -> None:
        """Write `inputs` as a shard's `file`, without pickling."""
        save_array(path, inputs)

    @staticmethod
    def load(path: Path) -> NDArray[Any]:
        """Return what `save` wrote, as an array whose first axis is the samples."""
        return np.asarray(np.load(path, mmap_mode="r"))

    def stored_bytes(self, inputs: Inputs) -> int:
        """Return the room that `inputs` take in a shard."""
        return np.asarray(inputs).nbytes

    def originals(self, inputs: Inputs, jpeg: Jpeg | None = None) -> Sequence[Any]:
        """Return each sample as a backbone reads it. `jpeg` gives a row's larger copy, if any."""
        return cast(Sequence[Any], inputs)

    def measured(self, inputs: Inputs) -> Task:
        """Return the task with the statistics of `inputs`, the samples that will be trained on."""
        return self.task

    def recoded(self, inputs: Inputs, own: Task) -> Inputs:
        """Return `inputs`, which were read under the task `own`, as this task stores them."""
        return inputs

    # Agreement between clients

    def describe(self) -> str:
        """Return the form in words."""
        return self.noun

    def form(self) -> Hashable:
        """Return what must be equal for two parties to train one model."""
        return self.noun, self.task.shape

    def differences(self, other: Task, owner: str) -> list[str]:
        """Say how the form differs from `owner`'s, in phrases that follow its holder's name."""
        return [f"has {self.describe()}, but {owner} has {other.input_type.describe()}"]

    @staticmethod
    def conflicts(tasks: Mapping[str, Task], among: Mapping[str, Task]) -> dict[str, list[str]]:
        """Say, for each of `tasks`, what else sets it apart from most of the parties `among`."""
        return {}

    def shareable(self, inputs: NDArray[Any], fewest_rows: int) -> Task:
        """Return the task without any statistic that stands for fewer than `fewest_rows`."""
        return self.task

    def pooled(self, tasks: Sequence[Task], sizes: Sequence[int]) -> Task:
        """Return the task with the statistics of all `tasks`, which have `sizes` samples."""
        return self.task

    def blank(self, *, strictly: bool = False) -> Task:
        """Return the task without statistics and, if `strictly`, with nothing but its form."""
        return self.task

    def statistics(self, own: Task, size: int) -> list[Moments]:
        """Return what `blank` leaves out, of a party with the task `own`, in this task's order."""
        return []

    def with_statistics(self, pooled: Sequence[Moments]) -> Task:
        return self.task

    # Batches, reviews and predictions

    def encoder(self, own: Task) -> Encode:
        """Return a function from rows stored under the task `own` to what a model is fed.

        That is uint8 samples x height x width x channels if `is_image`, and otherwise float32
        samples x features.
        """
        return lambda rows: rows

    def numeric_features(self) -> tuple[int, ...]:
        """Return the positions of the features that are standardised measurements."""
        return ()

    def headings(self) -> list[str]:
        """Return the names of the cells that `preview` gives; none for a picture."""
        return []

    @abstractmethod
    def preview(self, original: Any) -> Image | list[str]:
        """Return one of the `originals` as a reviewer sees it: a picture, or cells of text."""

    @abstractmethod
    def from_array(self, array: ArrayLike) -> Inputs:
        """Return a user's array as stored inputs, or raise an InputError that says what fits."""


def pooled_moments(
    means: ArrayLike, stds: ArrayLike, sizes: Sequence[int]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    means, stds = np.array(means, float), np.array(stds, float)
    if (means == means[0]).all() and (stds == stds[0]).all():  # shards of one scene: to the bit
        return means[0], stds[0]
    mean = np.average(means, axis=0, weights=sizes)
    return mean, np.sqrt(np.average(stds**2 + (means - mean) ** 2, axis=0, weights=sizes))
