"""From a data set to a scene folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from noisy_data.dataset import Dataset, Ints
from noisy_data.errors import InputError, raise_all, unknown
from noisy_data.files import check_destination, check_free_space, staged_folder
from noisy_data.noise import Noise, corrupt_globally, corrupt_locally
from noisy_data.partitions import Partition, split
from noisy_data.scene import TEST, SceneManifest, client_folder, scene_checksum
from noisy_data.shard import write_shard
from noisy_data.sources import load_dataset
from noisy_data.truth import write_truth

MAX_CLIENTS = 10_000
MAX_SEED = 2**32 - 1
SPLITS = ("clean", "corrupted")
SHARD_OVERHEAD_BYTES = 5 * 4096
LABEL_BYTES = 3 * 8  # given label, true label and id


@dataclass(frozen=True)
class Recipe:
    clients: int
    partition: Partition
    noise: Noise
    split_on: str
    seed: int

    @classmethod
    def parse(
        cls,
        clients: int = 10,
        partition: str = "iid",
        noise: str = "clean",
        split_on: str = "clean",
        seed: int = 1,
    ) -> "Recipe":
        problems = []
        if not 1 <= clients <= MAX_CLIENTS:
            problems.append(f"--clients must be from 1 to {MAX_CLIENTS:,}, but got {clients}.")
        if not 0 <= seed <= MAX_SEED:
            problems.append(f"--seed must be from 0 to {MAX_SEED}, but got {seed}.")
        if split_on not in SPLITS:
            problems.append(str(unknown("--split-on", split_on, SPLITS)))
        try:
            parsed_partition = Partition.parse(partition)
        except InputError as error:
            problems.append(str(error))
        try:
            parsed_noise = Noise.parse(noise)
            if parsed_noise.is_local and split_on == "corrupted":
                problems.append(
                    "Localized noise is drawn within each client, so the split comes first. "
                    "Use --split-on clean, or globalized noise."
                )
        except InputError as error:
            problems.append(str(error))
        raise_all(problems)
        return cls(clients, parsed_partition, parsed_noise, split_on, seed)


@dataclass(frozen=True)
class Deal:
    """Who gets which samples, and with which labels."""

    parts: list[Ints]
    given: Ints  # in the source's order
    rates: list[float]
    notes: list[str]


def deal(recipe: Recipe, labels: Ints, num_classes: int) -> Deal:
    rng = np.random.RandomState(recipe.seed)  # one stream serves the partition, then the noise
    noise, given = recipe.noise, labels
    if noise.is_global and recipe.split_on == "corrupted":
        given = corrupt_globally(noise, labels, num_classes, rng, recipe.seed)
    parts, notes = split(recipe.partition, given, num_classes, recipe.clients, rng)
    if noise.is_local:
        given, rates, noise_notes = corrupt_locally(noise, labels, parts, rng, recipe.seed)
        return Deal(parts, given, rates, notes + noise_notes)
    if noise.is_global and recipe.split_on == "clean":
        given = corrupt_globally(noise, labels, num_classes, rng, recipe.seed)
    return Deal(parts, given, [noise.rates[0] if noise.is_global else 0.0] * len(parts), notes)


def build_scene(
    dataset: str, recipe: Recipe, out: Path, source: Path | None = None, force: bool = False
) -> None:
    out = out.resolve()
    check_destination(out, force=force, is_ours=(out / SceneManifest.FILE).exists(), kind="scene")
    if source is not None and source.resolve().is_relative_to(out):
        raise InputError(f"--source lies inside {out} and would be lost. Choose another --out.")
    write_scene(load_dataset(dataset, source), recipe, out)


def write_scene(data: Dataset, recipe: Recipe, out: Path) -> None:
    dealt = deal(recipe, data.train_labels, len(data.task.classes))
    samples = len(data.train_labels) + len(data.test_labels)
    sample_bytes = data.train_inputs[0].nbytes + LABEL_BYTES
    check_free_space(out, samples * sample_bytes + (recipe.clients + 2) * SHARD_OVERHEAD_BYTES)

    with staged_folder(out) as folder:
        clients = [
            write_shard(
                client_folder(folder, i), data.task, data.train_inputs[ids], dealt.given[ids], ids
            ).checksum
            for i, ids in enumerate(dealt.parts)
        ]
        test_ids = np.arange(len(data.test_labels))
        test = write_shard(folder / TEST, data.task, data.test_inputs, data.test_labels, test_ids)
        checksum = scene_checksum(clients, test.checksum)
        write_truth(folder, checksum, [data.train_labels[ids] for ids in dealt.parts], dealt.rates)
        SceneManifest(
            recipe={
                "dataset": data.task.dataset,
                "partition": str(recipe.partition),
                "noise": str(recipe.noise),
                "split_on": recipe.split_on,
                "seed": recipe.seed,
            },
            notes=dealt.notes,
            clients=clients,
            test=test.checksum,
            checksum=checksum,
        ).write(folder)
