"""Run every check that suits a shard, a scene or a folder of shards."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from fedsift_base.events import log
from noisy_data.checks import columns, sites
from noisy_data.checks.classes import rare_classes
from noisy_data.checks.duplicates import duplicate_warnings
from noisy_data.checks.embeddings import FindEmbeddings, scan_embeddings, with_embeddings
from noisy_data.checks.groups import group_overlap
from noisy_data.checks.images import scan_images
from noisy_data.checks.neighbours import NO_PAIRS
from noisy_data.checks.outliers import outlier_warnings
from noisy_data.checks.rows import equal_rows, near_equal_rows
from noisy_data.checks.samples import UNKNOWN, Samples, Split
from noisy_data.checks.texts import scan_texts
from noisy_data.checks.wording import abridged
from noisy_data.schema.data_warnings import ChecksManifest, DataWarning, Kind
from noisy_data.schema.doubts import doubts
from noisy_data.schema.input_types import EMBEDDINGS
from noisy_data.storage.scene import TEST, Scene
from noisy_data.storage.shard import HOLDOUT, HOLDOUT_MANIFEST, PhotoManifest, Shard, ShardManifest
from noisy_data.storage.shard_folder import ShardFolder
from noisy_data.synthesis.truth import read_true_labels

MOST_LOGGED = 5  # of each kind
OVERLAPS = ("holdout-overlap", "group-overlap")


def written_shard(folder: Path) -> Shard:
    """A shard that was just written or verified, without reading all its bytes again."""
    has_photos = (folder / PhotoManifest.FILE).exists()
    photo_files = PhotoManifest.read(folder).files if has_photos else {}
    return Shard(folder, ShardManifest.read(folder), photo_files)


def check_shard(shard: Shard, find: FindEmbeddings = lambda shard: {}) -> ChecksManifest:
    """The result that the shard keeps, unless it has none or there are embeddings to use."""
    splits = with_embeddings(_shard_splits(shard), find)
    if stored := _stored(shard.folder, shard.manifest.checksum, splits):
        return stored
    found = _ranked(_checked(Samples(splits)))
    return ChecksManifest(checksum=shard.manifest.checksum, warnings=found)


def check_scene(scene: Scene, find: FindEmbeddings = lambda shard: {}) -> ChecksManifest:
    """Likewise. Its shards come from one source, so all their samples are compared."""
    splits, between = with_embeddings(_scene_splits(scene), find), []
    if stored := _stored(scene.folder, scene.manifest.checksum, splits):
        return stored
    if names := scene.manifest.recipe.get("column_values"):
        between = sites.between_clients(splits[: len(names)], names)
    found = _ranked(_checked(Samples(splits)))
    return ChecksManifest(checksum=scene.manifest.checksum, warnings=found, between_sites=between)


def check_folder(folder: ShardFolder, find: FindEmbeddings) -> list[DataWarning]:
    """No client's samples are compared with another's: sites share only statistics."""
    found = doubts({shard.folder.name: shard.manifest.task for shard in folder.clients})
    for shard in filter(None, [*folder.clients, folder.test]):
        found += [
            DataWarning(kind=each.kind, message=f"{shard.folder.name}: {each.message}")
            for each in check_shard(shard, find).warnings
        ]
    if folder.test:
        found += _overlap_with_test(folder.clients, folder.test, find)
    return _ranked(found)


def all_warnings(checks: ChecksManifest) -> list[DataWarning]:
    return _ranked([*checks.between_sites, *checks.warnings])


def log_warnings(checks: ChecksManifest) -> None:
    for line in abridged(all_warnings(checks), MOST_LOGGED):
        log.warning("%s", line)


def _ranked(warnings: Iterable[DataWarning]) -> list[DataWarning]:
    return sorted(warnings, key=lambda warning: get_args(Kind).index(warning.kind))


def _shard_splits(shard: Shard) -> list[Split]:
    held = [Split(each, "held out", is_scored=True) for each in _holdouts(shard)]
    return [Split(shard), *held]


def _scene_splits(scene: Scene) -> list[Split]:
    """The clients, their held-out parts and the test set, with labels as the source gave them."""
    truth, clients, held = read_true_labels(scene), [], []
    for place, shard in enumerate(scene.clients):
        name = shard.manifest.name
        clients.append(Split(shard, name, labels=truth[place] if truth else None))
        for each in _holdouts(shard):
            labels = np.full(each.manifest.size, UNKNOWN) if truth else None
            held.append(Split(each, f"held out at {name}", is_scored=True, labels=labels))
    return [*clients, *held, Split(scene.test, TEST, is_scored=True)]


def _holdouts(shard: Shard) -> list[Shard]:
    has_one = HOLDOUT_MANIFEST in shard.manifest.files
    return [written_shard(shard.folder / HOLDOUT)] if has_one else []


def _stored(folder: Path, checksum: str, splits: Sequence[Split]) -> ChecksManifest | None:
    has_embeddings = any(split.embeddings is not None for split in splits)
    return None if has_embeddings else ChecksManifest.find(folder, checksum)


def _overlap_with_test(
    clients: Sequence[Shard], test: Shard, find: FindEmbeddings
) -> list[DataWarning]:
    def split_of(shard: Shard) -> Split:
        # Each shard numbers its own classes.
        labels = np.broadcast_to(np.int64(UNKNOWN), shard.manifest.size)
        return Split(shard, shard.folder.name, shard is test, labels)

    samples = Samples(with_embeddings([*map(split_of, [*clients, test])], find))
    return [warning for warning in _checked(samples) if warning.kind in OVERLAPS]


def _checked(samples: Samples) -> Iterator[DataWarning]:
    yield from group_overlap(samples)
    yield from rare_classes(samples)
    if samples.task.columns:
        yield from _of_table(samples)
        return
    if samples.task.input_type.name == EMBEDDINGS:  # only a benchmark stores those
        return
    scan = scan_images if samples.task.input_type.is_image else scan_texts
    equal, near, reasons = scan(samples)
    if any(split.embeddings is not None for split in samples.splits):
        similar, unlike = scan_embeddings(samples, equal)
        near, reasons = np.concatenate([near, similar]), reasons | unlike
    yield from duplicate_warnings(samples, equal, near)
    yield from outlier_warnings(samples, reasons)


def _of_table(samples: Samples) -> Iterator[DataWarning]:
    rows = samples.spread()
    drawn = samples.inputs(rows)
    equal = equal_rows(samples, drawn)
    yield from duplicate_warnings(samples, equal, NO_PAIRS)
    yield from near_equal_rows(samples, equal)
    yield from columns.constant_columns(samples, drawn)
    yield from columns.label_leaks(samples, rows, drawn)
    yield from columns.stray_values(samples, rows, drawn)
    yield from sites.within_table(samples.task, drawn)
