"""Who gets which samples, and with which labels."""

import random
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.schema.task import Ints
from noisy_data.synthesis.client_tests import draw_client_tests
from noisy_data.synthesis.dataset import Dataset
from noisy_data.synthesis.instance_noise import wrong_labels
from noisy_data.synthesis.noise import Flipper, Noise
from noisy_data.synthesis.partitions import split, split_groups
from noisy_data.synthesis.recipe import MAX_CLIENTS, Recipe
from noisy_data.synthesis.transitions import flip_map, transition_matrix
from noisy_data.vocabulary import distinct_names, positions_in

SUBSET_STREAM = 1  # keeps --samples apart from the stream of partition and noise
HOLDOUT_STREAM = 2


@dataclass(frozen=True)
class Assignment:
    parts: list[Ints]  # each client's rows of the source
    given: list[Ints]  # and its labels
    rates: list[float]  # as asked for; where the noise states none, as they came out
    notes: list[str]
    recipe: dict[str, Any]  # for scene.json
    held_out: list[Ints]  # positions in each client's part
    tests: list[Ints]  # each client's rows of the test set, if it gets any


def assign(recipe: Recipe, data: Dataset) -> Assignment:
    noise = _checked_noise(recipe.noise, data)
    split_on = recipe.split_on if data.has_truth else "corrupted"
    rows = _select_rows(recipe, data)
    labels, num_classes = data.train_labels[rows], len(data.task.classes)
    rng = np.random.RandomState(recipe.seed)  # one stream serves the partition, then the noise
    flipper = Flipper(num_classes, data.asym_block, rng, random.Random(recipe.seed))

    given, recorded = labels, dict[str, Any]()
    if split_on == "corrupted":
        given, recorded = _corrupt_all(noise, data, rows, flipper)
    values: tuple[str, ...] = ()
    groups = data.imported[0].groups if data.imported else None
    groups = None if groups is None else groups[rows]
    if column := recipe.partition.column:
        parts, values = _by_value(column, data, rows)
        notes = [f"client-{n} holds {column} = {value}." for n, value in enumerate(values)]
    elif groups is not None:
        parts, notes = split_groups(
            recipe.partition, given, groups, num_classes, recipe.clients, rng
        )
    else:
        parts, notes = split(recipe.partition, given, num_classes, recipe.clients, rng)
    if noise.is_per_client:
        given, rates, noise_notes = flipper.per_client(noise, labels, parts)
        notes += noise_notes
    else:
        if split_on == "clean":
            given, recorded = _corrupt_all(noise, data, rows, flipper)
        rates = [
            noise.numbers[0] if noise.family == "global" else float(np.mean(given[p] != labels[p]))
            for p in parts
        ]
    optional = {
        "samples": recipe.samples,
        "holdout": recipe.holdout,
        "column_values": values,
        "balanced_samples": recipe.balanced_samples,
        "min_client_size": recipe.partition.smallest,
        "client_tests": recipe.client_tests,
    }
    record = {
        "dataset": data.task.dataset,
        "partition": str(recipe.partition),
        "noise": str(noise),
        "split_on": split_on,
        "seed": recipe.seed,
        **{key: value for key, value in optional.items() if value},
        **recorded,
    }
    held = _held_out(recipe, parts, groups)
    labelled = [given[p] for p in parts]
    tests = []
    if recipe.client_tests:
        own = [labels[p] for p in parts]
        tests = draw_client_tests(own, data.test_labels, num_classes, recipe.seed)
    return Assignment([rows[p] for p in parts], labelled, rates, notes, record, held, tests)


def _by_value(column: str, data: Dataset, rows: Ints) -> tuple[list[Ints], tuple[str, ...]]:
    if data.sites is None:
        raise InputError(
            f"{data.task.dataset} has no column '{column}'. Choose another --partition."
        )
    cells = [data.sites[row] for row in rows]
    values = distinct_names(cells)
    if len(values) > MAX_CLIENTS:
        raise InputError(
            f"The column '{column}' has {len(values):,} values, over the limit of {MAX_CLIENTS:,} "
            "clients. Choose another."
        )
    clients = positions_in(values, cells)
    ends = np.cumsum(np.bincount(clients))[:-1]
    return np.split(np.argsort(clients, kind="stable"), ends), values


def _held_out(recipe: Recipe, parts: list[Ints], groups: Ints | None) -> list[Ints]:
    rng = np.random.RandomState([recipe.seed, HOLDOUT_STREAM])

    def draw(size: int) -> Ints:
        return np.sort(rng.permutation(size)[: min(round(recipe.holdout * size), size - 1)])

    if groups is None:
        return [draw(len(part)) for part in parts]
    # A group that two clients hold is never held out.
    own, held = [np.unique(groups[part]) for part in parts], []
    values, holders = np.unique(np.concatenate(own), return_counts=True)
    for part, names in zip(parts, own, strict=True):
        drawn = np.setdiff1d(names[draw(len(names))], values[holders > 1])
        held.append(np.flatnonzero(np.isin(groups[part], drawn)))
    return held


def _checked_noise(noise: Noise, data: Dataset) -> Noise:
    """Refuse noise that the data cannot have, and name the default label set."""
    name = data.task.dataset
    if noise.kind != "real":
        if not data.has_truth:
            raise InputError(
                f"{name}'s training labels are noisy already and the true ones are unknown, so "
                f"it cannot have --noise {noise}. Use --noise real."
            )
        if noise.kind != "clean" and len(data.task.classes) < 2:
            raise InputError(f"{name} has one class, so no label can flip. Use --noise clean.")
        return noise
    if not data.real_labels:
        raise InputError(
            f"{name} has no real label noise. For --noise real, build cifar10n, cifar100n, "
            "clothing1m or webvision, or name a column of your own table as real=COLUMN."
        )
    label_set = noise.label_set or next(iter(data.real_labels))
    if label_set not in data.real_labels:
        raise InputError(
            f"This source of {name} has no label set '{label_set}' for --noise real. "
            f"It has: {', '.join(data.real_labels)}."
        )
    return replace(noise, label_set=label_set)


def _select_rows(recipe: Recipe, data: Dataset) -> Ints:
    rows = np.arange(len(data.train_labels))
    if size := recipe.balanced_samples or data.balanced_subset:
        rows = _balanced_rows(data, size, recipe.seed)
    if recipe.samples is None:
        return rows
    if recipe.samples > len(rows):
        raise InputError(
            f"--samples asks for {recipe.samples:,}, but {data.task.dataset} offers "
            f"{len(rows):,} training samples. Lower it, or leave it out."
        )
    order = np.random.RandomState([recipe.seed, SUBSET_STREAM]).permutation(len(rows))
    return rows[np.sort(order[: recipe.samples])]


def _balanced_rows(data: Dataset, size: int, seed: int) -> Ints:
    """Go through the shuffled samples, and take each whose class still has room."""
    order = list(range(len(data.train_labels)))
    random.Random(seed).shuffle(order)
    shuffled = np.array(order, dtype=np.int64)
    labels, num_classes = data.train_labels[shuffled], len(data.task.classes)
    room = -(-size // num_classes)
    taken = [np.flatnonzero(labels == label)[:room] for label in range(num_classes)]
    return shuffled[np.sort(np.concatenate(taken))[:size]]


def _corrupt_all(
    noise: Noise, data: Dataset, rows: Ints, flipper: Flipper
) -> tuple[Ints, dict[str, Any]]:
    """Apply noise that knows nothing of clients. Return labels, and a user's table to record."""
    labels, classes = data.train_labels[rows], data.task.classes
    if noise.kind == "global-instance":
        given = flipper.by_instance(
            lambda chosen: wrong_labels(data, rows[chosen], flipper.rng), noise.numbers[0], labels
        )
        return given, {}
    if noise.family == "global":
        return flipper.globally(noise, labels), {}
    if noise.kind == "real":
        return data.real_labels[noise.label_set][rows], {}
    if noise.table is None:
        return labels, {}
    if noise.kind == "map":
        targets = flip_map(noise.table, classes)
        pairs = {classes[i]: classes[target] for i, target in enumerate(targets) if target != i}
        return flipper.by_map(targets, noise.numbers[0], labels), {"map": pairs}
    matrix = transition_matrix(noise.table, classes)
    named = dict(zip(classes, matrix.round(12).tolist(), strict=True))
    return flipper.by_matrix(matrix, labels), {"matrix": named}
