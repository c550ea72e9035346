"""Checks across sites. They read only the tasks, which clients share anyway."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from fedsift_base.events import log
from noisy_data.schema.columns import NUMBER, Column
from noisy_data.schema.data_warnings import ChecksManifest, DataWarning
from noisy_data.schema.input_types.base import pooled_moments
from noisy_data.schema.names import listed, name_key
from noisy_data.schema.task import Task

FAR = 4.0  # deviations between two sites' means, beyond which their units are in doubt
FEWEST_ROWS = 16  # by default, a deployed client shares no statistic of fewer
SMALL_FACTOR, LARGE_FACTOR = 2.0, 8.0  # just under pounds in a kilogram, and mm in a cm
BY_CHANCE = 1e-4


def doubts(tasks: Mapping[str, Task]) -> list[DataWarning]:
    """What may be a mismatch between the named sites, and may as well be how their data differ."""
    if len(tasks) < 2:
        return []
    return [*_lone_classes(tasks), *column_doubts(tasks)]


def column_doubts(tasks: Mapping[str, Task]) -> Iterator[DataWarning]:
    by_column: dict[str, dict[str, Column]] = {}
    for site in sorted(tasks):
        for column in tasks[site].columns:
            if column.kind == NUMBER and column.count:
                by_column.setdefault(name_key(column.name), {})[site] = column
    for columns in by_column.values():
        varying = {site: column for site, column in columns.items() if column.varies}
        if varying:
            yield from _constant_at_a_site(columns, varying)
            yield from _other_units(varying)


def log_scene_doubts(folder: Path, checksum: str) -> None:
    """A scene's shards share one task, so its sites were compared when it was built."""
    stored = ChecksManifest.find(folder, checksum)
    for doubt in stored.between_sites if stored else ():
        log.warning("%s", doubt.message)


def _lone_classes(tasks: Mapping[str, Task]) -> Iterator[DataWarning]:
    if any(task.fixed_classes for task in tasks.values()):
        return
    holders = Counter(name_key(name) for task in tasks.values() for name in task.classes)
    for site, task in tasks.items():
        if alone := [each for each in task.classes if holders[name_key(each)] == 1]:
            yield DataWarning(
                kind="rare-class",
                message=f"Only {site} has the class(es) {listed(alone)}. If others spell them "
                "otherwise, all should import with the same --classes.",
            )


def _constant_at_a_site(
    columns: Mapping[str, Column], varying: Mapping[str, Column]
) -> Iterator[DataWarning]:
    others = varying.values()
    moments = [c.mean for c in others], [c.std for c in others], [c.count for c in others]
    mean, std = map(float, pooled_moments(*moments))
    for site, own in columns.items():
        if own.varies:
            continue
        # By Cantelli's inequality, a row of the others has this value with at most this chance.
        chance = (std / math.hypot(std, own.mean - mean)) ** 2
        if chance**own.count < BY_CHANCE and own.count >= FEWEST_ROWS:
            yield DataWarning(
                kind="constant-column",
                message=f"The column '{own.name}' is {own.mean:.8g} in every filled row at {site}, "
                f"but varies around {mean:.4g} elsewhere. If that stands for a missing value, "
                "empty those cells.",
            )


def _other_units(columns: Mapping[str, Column]) -> Iterator[DataWarning]:
    """Compare with the middle site, so that the odd one is named whatever the order."""
    sites = sorted(columns, key=lambda site: columns[site].mean)
    rows = sum(column.count for column in columns.values())
    for usual in sites:
        if (rows := rows - 2 * columns[usual].count) <= 0:
            break
    for site, own in columns.items():
        if _differ_in_unit(own, other := columns[usual]):
            yield DataWarning(
                kind="site-units",
                message=f"The column '{own.name}' has a mean of {own.mean:.6g} and a deviation of "
                f"{own.std:.4g} at {site}, but {other.mean:.6g} and {other.std:.4g} at {usual}. "
                "Check that they use the same unit.",
            )


def _differ_in_unit(one: Column, other: Column) -> bool:
    narrow, wide = sorted((one, other), key=lambda column: column.std)
    distance = abs(one.mean - other.mean) / wide.std
    if distance > FAR or min(one.count, other.count) < FEWEST_ROWS:
        return distance > FAR
    # Another unit stretches the values' size and their spread alike.
    size = math.hypot(wide.mean, wide.std) / math.hypot(narrow.mean, narrow.std)
    spread = wide.std / narrow.std
    is_stretched = size > SMALL_FACTOR and spread > math.sqrt(SMALL_FACTOR)
    return min(size, spread) > LARGE_FACTOR or (is_stretched and distance > FAR / 2)
