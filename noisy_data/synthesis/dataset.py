"""A data set as it comes from its source, before partition and noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from noisy_data.schema.task import Inputs, Ints, Task


@dataclass(frozen=True)
class Origins:
    """Each sample's row in a user's source, and what the user calls it."""

    ids: Ints
    names: Sequence[str] | None


@dataclass(frozen=True)
class Dataset:
    task: Task
    train_inputs: Inputs
    train_labels: Ints
    test_inputs: Inputs
    test_labels: Ints
    real_labels: Mapping[str, Ints] = field(default_factory=dict)  # noisy sets, the default first
    has_truth: bool = True  # if not, `train_labels` are noisy too
    asym_block: int | None = None  # asymmetric noise stays within blocks of this many class ids
    balanced_subset: int | None = None  # a scene uses this many samples, evenly from each class
    origins: tuple[Origins, Origins] | None = None  # of a user's training and test samples
    groups: Sequence[str] | None = None  # each training sample's client, by a column's value
