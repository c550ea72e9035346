"""From a data set to a scene folder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsift_base.files import check_free_space
from noisy_data.checks.running import check_scene, log_warnings, written_shard
from noisy_data.destination import Destination
from noisy_data.lazy_images import DiskImages, UnreadableImageError, check_images
from noisy_data.schema.data_warnings import ChecksManifest
from noisy_data.storage.scene import (
    TEST,
    Scene,
    SceneManifest,
    client_folder,
    client_test_folder,
    scene_checksum,
)
from noisy_data.storage.shard import Part, write_shard
from noisy_data.synthesis.assignment import Assignment, assign
from noisy_data.synthesis.dataset import Dataset
from noisy_data.synthesis.recipe import Recipe
from noisy_data.synthesis.truth import TRUTH, write_truth

__all__ = ["Recipe", "build_scene", "write_scene"]

SHARD_OVERHEAD_BYTES = 5 * 4096
LABEL_BYTES = 3 * 8  # given label, true label and id
SCENE_ENTRIES = (r"(client|test)-\d+", TEST, TRUTH, SceneManifest.FILE, ChecksManifest.FILE)


def build_scene(
    load: Callable[[], Dataset],
    recipe: Recipe,
    out: Path,
    force: bool = False,
    sources: Sequence[Path | None] = (),
) -> None:
    """Write the scene whole or not at all. `load` reads the `sources`, once `out` is checked."""
    destination = Destination(out, "scene", SceneManifest.FILE, SCENE_ENTRIES, force, sources)
    data = load()
    assignment = assign(recipe, data)
    rows, test_rows = np.concatenate(assignment.parts), np.arange(len(data.test_labels))
    splits = ((data.train_inputs, rows), (data.test_inputs, test_rows))
    files = [inputs[ids] for inputs, ids in splits if isinstance(inputs, DiskImages)]
    check_images(files, data.task.dataset, decode=False)
    input_bytes = data.task.input_type.stored_bytes(data.train_inputs) // len(data.train_labels)
    stored = len(rows) + len(test_rows) + sum(map(len, assignment.tests))
    data_bytes = stored * (input_bytes + LABEL_BYTES)
    data_bytes += sum(part.photos.nbytes for part in data.imported or () if part.photos)
    overhead = (len(assignment.parts) + len(assignment.tests) + 2) * SHARD_OVERHEAD_BYTES
    check_free_space(destination.path, data_bytes + overhead)
    with destination.staged() as folder:
        try:
            _fill(folder, data, assignment)
        except UnreadableImageError:
            check_images(files, data.task.dataset, decode=True)  # name them all, not only the first
            raise
        checks = check_scene(_written_scene(folder))
        checks.write(folder)
    log_warnings(checks)


def write_scene(data: Dataset, recipe: Recipe, out: Path) -> None:
    """Build from data that is loaded already, replacing any scene at `out`."""
    build_scene(lambda: data, recipe, out, force=True)


def _written_scene(folder: Path) -> Scene:
    manifest = SceneManifest.read(folder)
    clients = [written_shard(client_folder(folder, n)) for n in range(len(manifest.clients))]
    return Scene(folder, manifest, clients, written_shard(folder / TEST))


def _fill(folder: Path, data: Dataset, assignment: Assignment) -> None:
    task, clients = data.task, []
    kept = [np.delete(*pair) for pair in zip(assignment.parts, assignment.held_out, strict=True)]
    train, tested = data.imported or (
        Part(data.train_inputs, data.train_labels, np.arange(len(data.train_labels))),
        Part(data.test_inputs, data.test_labels, np.arange(len(data.test_labels))),
    )
    if data.imported:
        task = task.input_type.measured(data.train_inputs[np.sort(np.concatenate(kept))])
    parts = zip(assignment.parts, assignment.given, assignment.held_out, strict=True)
    for index, (rows, labels, held) in enumerate(parts):
        own = replace(train.take(kept[index]), labels=np.delete(labels, held))
        aside = replace(train.take(rows[held]), labels=labels[held]) if len(held) else None
        clients.append(write_shard(client_folder(folder, index), task, own, aside).checksum)
    test = write_shard(folder / TEST, task, tested)
    client_tests = [
        write_shard(client_test_folder(folder, index), task, tested.take(rows)).checksum
        for index, rows in enumerate(assignment.tests)
    ]
    checksum = scene_checksum(clients + client_tests, test.checksum)
    if data.has_truth:
        write_truth(folder, checksum, [data.train_labels[ids] for ids in kept], assignment.rates)
    SceneManifest(
        recipe=assignment.recipe,
        notes=assignment.notes,
        clients=clients,
        test=test.checksum,
        checksum=checksum,
        client_tests=client_tests,
    ).write(folder)
