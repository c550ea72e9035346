"""From a user's files, or from a shard and its corrections, to a shard."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError, raise_all
from fedsift_base.events import log
from fedsift_base.files import check_free_space
from noisy_data.destination import Destination
from noisy_data.importing.classes import read_classes, relabelled
from noisy_data.importing.corrections import Corrections
from noisy_data.importing.labelled import draw_holdout, read_labelled
from noisy_data.importing.listing import some
from noisy_data.importing.options import ReadOptions
from noisy_data.schema.task import Task
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import (
    HOLDOUT,
    IDS,
    INPUTS,
    LABELS,
    NAMES,
    Part,
    Shard,
    ShardManifest,
    open_shard,
    write_shard,
)
from noisy_data.synthesis.recipe import draw_problems

SHARD_ENTRIES = (INPUTS, LABELS, IDS, NAMES, HOLDOUT, ShardManifest.FILE)


def import_shard(
    path: Path,
    out: Path,
    options: ReadOptions,
    *,
    holdout: float = 0.0,
    seed: int = 1,
    corrections: Path | None = None,
    force: bool = False,
) -> None:
    raise_all(draw_problems(seed, holdout))
    is_shard, out = os.path.exists(path / ShardManifest.FILE), out.resolve()  # noqa: PTH110 - never raises
    is_in_place = is_shard and path.resolve() == out
    sources = [None if is_in_place else path, options.labels, options.classes, corrections]
    destination = Destination(out, "shard", ShardManifest.FILE, SHARD_ENTRIES, force, sources)
    for kind in (ShardManifest, SceneManifest):
        if (out.parent / kind.FILE).exists():
            raise InputError(
                f"{out} lies in a {kind.KIND}, which it could break. Choose another --out."
            )
    reviewed = None if corrections is None else Corrections(corrections, options)

    if is_shard:
        if holdout or not (reviewed or options.classes):
            raise InputError(
                f"{path} is a shard already. It can take --corrections or --classes; for another "
                "--holdout, import its source again."
            )
        options.allow_only("classes", "encoding", "skip_bad", source=f"{path}, a shard")
        task, own, aside = _reopened(open_shard(path), options)
    else:
        task, own, aside = _read(path, options, out, holdout, seed)
    if reviewed is not None:
        before = task
        task, own = reviewed.apply(task, own, own.names or [str(row) for row in own.ids])
        aside = aside and _under(aside, before, task)

    parts = [part for part in (own, aside) if part]
    check_free_space(out, sum(task.input_type.stored_bytes(part.inputs) for part in parts))
    with destination.staged() as folder:
        write_shard(folder, task, own, aside, name=out.name)
    _summarise(out, task, own, aside)


def _read(
    path: Path, options: ReadOptions, out: Path, holdout: float, seed: int
) -> tuple[Task, Part, Part | None]:
    source = read_labelled(path, options, out)
    own, aside = source.part, None
    # Drawn without a look at the labels, so that correcting one moves no sample.
    if holdout and len(held := draw_holdout(own, holdout, seed)):
        own, aside = own.take(np.delete(np.arange(len(own.labels)), held)), own.take(held)
    return source.task.input_type.measured(own.inputs), own, aside


def _reopened(shard: Shard, options: ReadOptions) -> tuple[Task, Part, Part | None]:
    before = task = shard.manifest.task
    if options.classes is not None:
        classes = read_classes(options.classes, options.encoding)
        task = task.model_copy(update={"classes": classes, "fixed_classes": True})

    def part_of(stored: Shard) -> Part:
        names = stored.names if NAMES in stored.manifest.files else None
        return _under(Part(stored.inputs, stored.labels, stored.ids, names), before, task)

    held = shard.holdout()
    return task, part_of(shard), part_of(held) if held else None


def _under(part: Part, old: Task, new: Task) -> Part:
    return replace(part, labels=relabelled(part.labels, old.classes, new.classes))


def _summarise(out: Path, task: Task, own: Part, aside: Part | None) -> None:
    for kind, title in (("number", "Numbers"), ("category", "Categories")):
        if names := [column.name for column in task.columns if column.kind == kind]:
            log.info("%s: %s.", title, some(names, 20))
    log.info("Classes: %s.", some(task.classes, 20))
    height, width, channels = task.shape
    images = f"{'grey' if channels == 1 else 'RGB'} images of {width} x {height}"
    held = f", and {len(aside.labels):,} more held out" if aside else ""
    what = images if task.input_type.is_image else "rows"
    log.info("Imported %s %s into %s%s.", f"{len(own.labels):,}", what, out, held)
