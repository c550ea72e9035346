"""From a data set to a scene folder."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsift_base.files import check_free_space, check_replaceable, staged_folder
from noisy_data.datasets import load_dataset
from noisy_data.datasets.image_files import ImageFiles, UnreadableImageError, check_images
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.to_dataset import Testing, read_dataset
from noisy_data.storage.scene import TEST, SceneManifest, client_folder, scene_checksum
from noisy_data.storage.shard import Part, write_shard
from noisy_data.synthesis.assignment import Deal, deal
from noisy_data.synthesis.dataset import Dataset
from noisy_data.synthesis.recipe import Recipe
from noisy_data.synthesis.truth import TRUTH, write_truth

__all__ = ["Recipe", "build_own_scene", "build_scene", "write_scene"]

SHARD_OVERHEAD_BYTES = 5 * 4096
LABEL_BYTES = 3 * 8  # given label, true label and id
SCENE_ENTRY = re.compile(rf"client-\d+|{TEST}|{TRUTH}|{SceneManifest.FILE}")


def build_scene(
    dataset: str, recipe: Recipe, out: Path, source: Path | None = None, force: bool = False
) -> None:
    _build(lambda: load_dataset(dataset, source), [source], recipe, out, force)


def build_own_scene(
    path: Path, reading: ReadOptions, testing: Testing, recipe: Recipe, out: Path, force: bool
) -> None:
    sources = [path, reading.labels, reading.classes, testing.path, testing.labels]
    _build(lambda: read_dataset(path, reading, testing, recipe, out), sources, recipe, out, force)


def write_scene(data: Dataset, recipe: Recipe, out: Path) -> None:
    with _staged_scene(data, recipe, out):
        pass


def _build(
    load: Callable[[], Dataset], sources: list[Path | None], recipe: Recipe, out: Path, force: bool
) -> None:
    out = out.resolve()

    def check_out() -> None:
        check_replaceable(out, SceneManifest.FILE, SCENE_ENTRY, "scene", force, sources)

    check_out()
    with _staged_scene(load(), recipe, out):
        check_out()  # a build can take minutes


@contextmanager
def _staged_scene(data: Dataset, recipe: Recipe, out: Path) -> Iterator[None]:
    """Write the whole scene aside. It becomes `out` when the block ends."""
    dealt = deal(recipe, data)
    rows, test_rows = np.concatenate(dealt.parts), np.arange(len(data.test_labels))
    splits = ((data.train_inputs, rows), (data.test_inputs, test_rows))
    files = [inputs[ids] for inputs, ids in splits if isinstance(inputs, ImageFiles)]
    check_images(files, decode=False)
    input_bytes = data.task.input_type.stored_bytes(data.train_inputs) // len(data.train_labels)
    data_bytes = (len(rows) + len(test_rows)) * (input_bytes + LABEL_BYTES)
    check_free_space(out, data_bytes + (len(dealt.parts) + 2) * SHARD_OVERHEAD_BYTES)

    with staged_folder(out) as folder:
        try:
            _fill(folder, data, dealt)
        except UnreadableImageError:
            check_images(files, decode=True)  # name them all, not only the first
            raise
        yield


def _fill(folder: Path, data: Dataset, dealt: Deal) -> None:
    task, clients = data.task, []
    kept = [np.delete(*pair) for pair in zip(dealt.parts, dealt.held_out, strict=True)]
    train = Part(data.train_inputs, data.train_labels, np.arange(len(data.train_labels)))
    tested = Part(data.test_inputs, data.test_labels, np.arange(len(data.test_labels)))
    if data.origins:
        train, tested = (
            replace(part, ids=origins.ids, names=origins.names)
            for part, origins in zip((train, tested), data.origins, strict=True)
        )
        task = task.input_type.measured(data.train_inputs[np.sort(np.concatenate(kept))])
    parts = zip(dealt.parts, dealt.given, dealt.held_out, strict=True)
    for index, (rows, labels, held) in enumerate(parts):
        own = replace(train.take(kept[index]), labels=np.delete(labels, held))
        aside = replace(train.take(rows[held]), labels=labels[held]) if len(held) else None
        clients.append(write_shard(client_folder(folder, index), task, own, aside).checksum)
    test = write_shard(folder / TEST, task, tested)
    checksum = scene_checksum(clients, test.checksum)
    if data.has_truth:
        write_truth(folder, checksum, [data.train_labels[ids] for ids in kept], dealt.rates)
    SceneManifest(
        recipe=dealt.recipe,
        notes=dealt.notes,
        clients=clients,
        test=test.checksum,
        checksum=checksum,
    ).write(folder)
