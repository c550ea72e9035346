"""From a user's files, or from a shard and its corrections, to a shard."""

from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError, raise_all
from fedsift_base.events import log
from fedsift_base.files import check_free_space
from fedsift_base.registry import look_up
from noisy_data.checks.running import check_shard, log_warnings, written_shard
from noisy_data.destination import Destination
from noisy_data.importing.classes import read_classes, relabelled
from noisy_data.importing.corrections import Corrections
from noisy_data.importing.labelled import draw_holdout, read_labelled
from noisy_data.importing.listing import some
from noisy_data.importing.options import COMMON_FLAGS, ReadOptions
from noisy_data.input_files import reading
from noisy_data.schema.data_warnings import ChecksManifest
from noisy_data.schema.input_types import INPUT_TYPES
from noisy_data.schema.task import Task
from noisy_data.storage.photos import PHOTO_SIZES, PHOTOS
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import (
    GROUPS,
    HOLDOUT,
    IDS,
    LABELS,
    NAMES,
    Part,
    PhotoManifest,
    Shard,
    ShardManifest,
    open_shard,
    write_shard,
)
from noisy_data.synthesis.recipe import draw_problems

INPUT_FILES = {look_up("input type", name, INPUT_TYPES).file for name in INPUT_TYPES}
PHOTO_FILES = (PHOTOS, PHOTO_SIZES, PhotoManifest.FILE)
SAMPLE_FILES = (*INPUT_FILES, *PHOTO_FILES, LABELS, IDS, NAMES, GROUPS)
SHARD_ENTRIES = (*SAMPLE_FILES, HOLDOUT, ShardManifest.FILE, ChecksManifest.FILE)


def import_shard(
    path: Path,
    out: Path,
    options: ReadOptions,
    holdout: float,
    seed: int,
    corrections: Path | None,
    force: bool,
) -> None:
    raise_all(draw_problems(seed, holdout))
    with reading(path, "Check the path."):
        is_shard, out = (path / ShardManifest.FILE).exists(), out.resolve()
    is_in_place = is_shard and path.resolve() == out
    sources = [None if is_in_place else path, options.labels, options.classes, corrections]
    destination = Destination(out, "shard", ShardManifest.FILE, SHARD_ENTRIES, force, sources)
    for kind in (ShardManifest, SceneManifest):
        if (out.parent / kind.FILE).exists():
            raise InputError(f"{out} lies in a {kind.KIND}, and could break it. Change --out.")
    reviewed = None if corrections is None else Corrections(corrections, options)

    if is_shard:
        if holdout or not (reviewed or options.classes):
            raise InputError(
                f"{path} is a shard already. It can take --corrections or --classes; for another "
                "--holdout, import its source again."
            )
        options.allow_only(*COMMON_FLAGS, "encoding", source=f"{path}, a shard")
        task, own, aside = _reopened(open_shard(path), options)
    else:
        source = read_labelled(path, options, out)
        own, aside = source.part, None
        # Drawn without a look at the labels, so that correcting one moves no sample.
        if holdout and len(held := draw_holdout(own, holdout, seed)):
            own, aside = own.take(np.delete(np.arange(len(own.labels)), held)), own.take(held)
        task = source.task.input_type.measured(own.inputs)
    if reviewed is not None:
        before = task
        task, own = reviewed.apply(task, own, own.names or [str(row) for row in own.ids])
        aside = aside and relabelled(aside, before.classes, task.classes)

    parts = [part for part in (own, aside) if part]
    check_free_space(out, sum(part.stored_bytes(task) for part in parts))
    with destination.staged() as folder:
        write_shard(folder, task, own, aside, name=out.name)
        checks = check_shard(written_shard(folder))
        checks.write(folder)
    log_warnings(checks)
    _summarise(out, task, own, aside)


def _reopened(shard: Shard, options: ReadOptions) -> tuple[Task, Part, Part | None]:
    before = task = shard.manifest.task
    if options.classes is not None:
        classes = read_classes(options.classes, options.encoding)
        task = task.model_copy(update={"classes": classes, "fixed_classes": True})

    def part_of(stored: Shard) -> Part:
        names = stored.names if NAMES in stored.manifest.files else None
        part = Part(stored.inputs, stored.labels, stored.ids, names, stored.photos, stored.groups)
        return relabelled(part, before.classes, task.classes)

    held = shard.holdout()
    return task, part_of(shard), part_of(held) if held else None


def _summarise(out: Path, task: Task, own: Part, aside: Part | None) -> None:
    for kind, title in (("number", "Numbers"), ("category", "Categories")):
        if names := [column.name for column in task.columns if column.kind == kind]:
            log.info("%s: %s.", title, some(names, 20))
    log.info("Classes: %s.", some(task.classes, 20))
    height, width, channels = task.shape
    images = f"{'grey' if channels == 1 else 'RGB'} images of {width} x {height}"
    held = f", and {len(aside.labels):,} more held out" if aside else ""
    what = images if task.input_type.is_image else "rows"
    if own.photos and own.photos.nbytes:
        log.info("Larger copies, for a backbone, take %.1f MB.", own.photos.nbytes / 1e6)
    log.info("Imported %s %s into %s%s.", f"{len(own.labels):,}", what, out, held)
