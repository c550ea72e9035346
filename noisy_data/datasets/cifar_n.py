"""CIFAR-10N and CIFAR-100N: CIFAR's images with the labels that crowd workers gave them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.datasets import cifar_jpeg
from noisy_data.datasets.cifar import CIFAR10, CIFAR100, Edition, read_cifar
from noisy_data.datasets.labels import checked_labels
from noisy_data.datasets.pickles import read_pickle
from noisy_data.datasets.source_files import REFETCH, Bundle, open_bundle
from noisy_data.schema.task import Ints
from noisy_data.synthesis.dataset import Dataset

# Our name for each label set, and its key in the label file. The first is the default.
CIFAR10_SETS = {
    "worst": "worse_label",
    "aggregate": "aggre_label",
    "random1": "random_label1",
    "random2": "random_label2",
    "random3": "random_label3",
}
CIFAR100_SETS = {"fine": "noisy_label"}
ORIGIN = "the CIFAR-N authors' repository, github.com/UCSC-REAL/cifar-10-100n"


def load_cifar10n(source: Path | None) -> Dataset:
    return _load(CIFAR10, CIFAR10_SETS, source)


def load_cifar100n(source: Path | None) -> Dataset:
    return _load(CIFAR100, CIFAR100_SETS, source)


def _load(edition: Edition, keys: dict[str, str], source: Path | None) -> Dataset:
    name, file = f"{edition.name}n", f"CIFAR-{edition.num_classes}_human.pt"
    if source is None:
        raise InputError(
            f"{name} is not downloaded for you. Fetch {edition.usual_names[1]} from the CIFAR "
            f"home page and {file} from {ORIGIN}, and pass the folder that holds both as --source."
        )
    bundle = open_bundle(source, edition.markers, edition.usual_names)
    data = read_cifar(edition, bundle, name)
    beside = bundle.location.resolve().parent
    for place in (bundle, Bundle(bundle.location.parent), Bundle(beside), Bundle(beside / "data")):
        if place.has(file):
            return replace(data, real_labels=_read_label_file(place, file, keys, data))
    if bundle.has(cifar_jpeg.INDEX):
        index = cifar_jpeg.read_index(bundle)
        present = [label_set for label_set in keys if label_set in index.rows[0].cells]
        if present:
            sets = {label_set: cifar_jpeg.label_column(index, label_set) for label_set in present}
            return replace(data, real_labels=sets)
    raise InputError(f"{name} needs {file} in or beside {bundle.location}. Fetch it from {ORIGIN}.")


def _read_label_file(
    bundle: Bundle, file: str, keys: dict[str, str], data: Dataset
) -> dict[str, Ints]:
    path = bundle.location / file
    stored = read_pickle(bundle.read(file), path)

    def labels(key: str) -> Ints:
        allowed = range(len(data.task.classes))
        return checked_labels(stored.get(key), len(data.train_labels), allowed, path)

    if not np.array_equal(labels("clean_label"), data.train_labels):
        raise InputError(
            f"The clean labels in {path} are not those of the images, so the two are in different "
            "orders. Use CIFAR's python version, in its original order."
        )
    sets = {label_set: labels(key) for label_set, key in keys.items() if key in stored}
    if not sets:
        raise InputError(f"{path} has none of {', '.join(keys.values())}. {REFETCH}")
    return sets
