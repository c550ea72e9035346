"""From a data set to a scene folder."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from noisy_data.dataset import Dataset
from noisy_data.dealing import Deal, deal
from noisy_data.errors import InputError
from noisy_data.files import check_destination, check_free_space, staged_folder
from noisy_data.image_files import ImageFiles, UnreadableImageError, check_images
from noisy_data.recipe import Recipe
from noisy_data.scene import TEST, SceneManifest, client_folder, scene_checksum
from noisy_data.shard import Part, write_shard
from noisy_data.sources import load_dataset
from noisy_data.truth import TRUTH, write_truth

__all__ = ["Recipe", "build_scene", "write_scene"]

SHARD_OVERHEAD_BYTES = 5 * 4096
LABEL_BYTES = 3 * 8  # given label, true label and id
SCENE_ENTRY = re.compile(rf"client-\d+|{TEST}|{TRUTH}|{SceneManifest.FILE}|\.DS_Store|Thumbs\.db")


def build_scene(
    dataset: str, recipe: Recipe, out: Path, source: Path | None = None, force: bool = False
) -> None:
    out = out.resolve()
    _check_out(out, force)
    if source is not None and source.resolve().is_relative_to(out):
        raise InputError(f"--source lies inside {out} and would be lost. Choose another --out.")
    with _staged_scene(load_dataset(dataset, source), recipe, out):
        _check_out(out, force)  # a build can take minutes


def write_scene(data: Dataset, recipe: Recipe, out: Path) -> None:
    with _staged_scene(data, recipe, out):
        pass


def _check_out(out: Path, force: bool) -> None:
    try:
        is_scene = (out / SceneManifest.FILE).exists()
        check_destination(out, force=force, is_ours=is_scene, kind="scene")
        names = sorted(entry.name for entry in out.iterdir()) if is_scene else []
    except OSError as error:
        raise InputError(f"Cannot use {out}: {error.strerror}. Choose another --out.") from error
    if foreign := [name for name in names if not SCENE_ENTRY.fullmatch(name)]:
        raise InputError(
            f"{out} holds more than a scene ({', '.join(foreign[:5])}), which --force would "
            "delete. Move that out, or choose another --out."
        )


@contextmanager
def _staged_scene(data: Dataset, recipe: Recipe, out: Path) -> Iterator[None]:
    """Write the whole scene aside. It becomes `out` when the block ends."""
    dealt = deal(recipe, data)
    rows, test_rows = np.concatenate(dealt.parts), np.arange(len(data.test_labels))
    splits = ((data.train_inputs, rows), (data.test_inputs, test_rows))
    files = [inputs[ids] for inputs, ids in splits if isinstance(inputs, ImageFiles)]
    check_images(files, decode=False)
    data_bytes = (len(rows) + len(test_rows)) * (math.prod(data.task.shape) + LABEL_BYTES)
    check_free_space(out, data_bytes + (recipe.clients + 2) * SHARD_OVERHEAD_BYTES)

    with staged_folder(out) as folder:
        try:
            _fill(folder, data, dealt)
        except UnreadableImageError:
            check_images(files, decode=True)  # name them all, not only the first
            raise
        yield


def _fill(folder: Path, data: Dataset, dealt: Deal) -> None:
    clients, kept = [], []
    parts = zip(dealt.parts, dealt.given, dealt.held_out, strict=True)
    for index, (rows, labels, held) in enumerate(parts):
        ids, given = np.delete(rows, held), np.delete(labels, held)
        own = Part(data.train_inputs[ids], given, ids)
        aside = Part(data.train_inputs[rows[held]], labels[held], rows[held]) if len(held) else None
        clients.append(write_shard(client_folder(folder, index), data.task, own, aside).checksum)
        kept.append(ids)
    test_ids = np.arange(len(data.test_labels))
    test = write_shard(folder / TEST, data.task, Part(data.test_inputs, data.test_labels, test_ids))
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
