"""Classes with too few samples to learn, which are often slips of the keyboard."""

import difflib
from collections.abc import Iterator

import numpy as np

from noisy_data.checks.samples import UNKNOWN, Samples, quoted
from noisy_data.checks.wording import MOST_KEPT, about_samples
from noisy_data.schema.data_warnings import DataWarning
from noisy_data.storage.shard import LABELS

FEW = 4  # samples; where no class has so many, none stands out
OUTNUMBERED = 20  # times, by the largest class
MOST_SUGGESTED = 100  # of the largest classes


def rare_classes(samples: Samples) -> Iterator[DataWarning]:
    classes = samples.task.classes
    trained, counts = np.zeros((2, len(classes)), np.int64)
    for split, _, labels in samples.blocks(LABELS):
        own = np.bincount(labels[labels != UNKNOWN], minlength=len(classes))
        counts += own
        trained += 0 if split.is_scored else own
    is_few = (counts == 1) | ((counts <= FEW) & (OUTNUMBERED * counts <= counts.max()))
    rare = np.flatnonzero((counts > 0) & (is_few | (trained == 0)))
    if counts.max() < FEW or not len(rare):
        return
    kept = rare[:MOST_KEPT]
    found = [
        start + np.flatnonzero(np.isin(labels, kept)) for _, start, labels in samples.blocks(LABELS)
    ]
    rows = np.concatenate(found)
    labels = samples.labels(rows)
    largest = np.argsort(-counts, kind="stable")[:MOST_SUGGESTED]
    common = [classes[label] for label in largest if counts[label] >= FEW and label not in rare]

    def word(place: int, names: str) -> str:
        name, count = classes[kept[place]], counts[kept[place]]
        size = "one sample" if count == 1 else f"{count:,} samples"
        size = f"only {size}" if trained[kept[place]] else f"{size}, and none to train on"
        likely = difflib.get_close_matches(name, common, n=1, cutoff=0.55)
        slip = f"it should be {quoted(likely[0])}" if likely else "that is a slip"
        return (
            f"The class {quoted(name)} has {size}: {names}. If {slip}, correct the label. "
            "Otherwise gather more samples, or merge the class with another."
        )

    sets = [rows[labels == label] for label in kept]
    yield from about_samples(samples, "rare-class", sets, len(rare), word)
