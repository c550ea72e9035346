"""A data set as it comes from its source, before partition and noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from noisy_data.schema.task import Inputs, Ints, Task
from noisy_data.storage.shard import Part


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
    imported: tuple[Part, Part] | None = None  # a user's two splits, with their ids and names
    sites: Sequence[str] | None = None  # each training sample's client, by a column's value
