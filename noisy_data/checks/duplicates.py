"""From pairs of copies to warnings: duplicates, with conflicting labels, or across the holdout."""

from collections.abc import Iterator

import numpy as np

from noisy_data.checks.neighbours import Pairs
from noisy_data.checks.samples import UNKNOWN, Array, Samples
from noisy_data.checks.wording import MOST_KEPT, about_samples
from noisy_data.schema.data_warnings import DataWarning, Kind
from noisy_data.schema.names import listed
from noisy_data.schema.task import Ints


def apart_from_groups(samples: Samples, pairs: Pairs) -> Pairs:
    """Leave out pairs within a group: one patient's samples are expected to be alike."""
    rows, places = np.unique(pairs, return_inverse=True)
    groups = samples.groups(rows)[places.reshape(-1, 2)]
    return pairs.compress(groups[:, 0] != groups[:, 1], axis=0)


def duplicate_warnings(samples: Samples, equal: Pairs, near: Pairs) -> Iterator[DataWarning]:
    near = apart_from_groups(samples, near)
    if not len(equal) + len(near):
        return
    rows, owners = _components(np.concatenate([equal, near]))
    order = np.argsort(owners, kind="stable")
    rows, labels, owners = rows[order], samples.labels(rows)[order], owners[order]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    ends, scored = np.append(starts[1:], len(rows)), samples.is_scored(rows)
    is_near = np.logical_or.reduceat(np.isin(rows, near), starts)
    overlaps = np.logical_or.reduceat(scored, starts) & np.logical_or.reduceat(~scored, starts)
    lowest = np.minimum.reduceat(np.where(labels == UNKNOWN, labels.max(), labels), starts)
    conflicts = lowest < np.maximum.reduceat(labels, starts)
    noun = (
        "row" if samples.task.columns else "image" if samples.task.input_type.is_image else "text"
    )

    def warnings(kind: Kind, chosen: Ints, advice: str) -> Iterator[DataWarning]:
        parts = [slice(starts[each], ends[each]) for each in chosen[:MOST_KEPT]]
        sides = scored if kind == "holdout-overlap" else labels

        def word(place: int, names: str) -> str:
            own = dict.fromkeys(labels[parts[place]].tolist())
            classes = listed([samples.task.classes[label] for label in own if label != UNKNOWN])
            same = "nearly the same" if is_near[chosen[place]] else "the same"
            return f"{names} are {same} {noun}{advice.format(classes=classes)}"

        sets = [_one_of_each_first(rows[part], sides[part]) for part in parts]
        return about_samples(samples, kind, sets, len(chosen), word)

    yield from warnings(
        "holdout-overlap",
        np.flatnonzero(overlaps),
        ", both trained on and scored on, so the score will be too high. Keep only one.",
    )
    yield from warnings(
        "conflicting-duplicates",
        np.flatnonzero(conflicts),
        " under different labels: {classes}. Keep the one whose label is right.",
    )
    yield from warnings("duplicates", np.flatnonzero(~overlaps & ~conflicts), ". Keep only one.")


def _components(pairs: Pairs) -> tuple[Ints, Ints]:
    """The rows in `pairs`, and for each a number that all its copies share."""
    rows, places = np.unique(pairs, return_inverse=True)
    places, owners = places.reshape(-1, 2), np.arange(len(rows))
    while (owners[places[:, 0]] != owners[places[:, 1]]).any():
        np.minimum.at(owners, places.ravel(), owners[places].min(axis=1).repeat(2))
        owners = owners[owners]
    return rows, owners


def _one_of_each_first(rows: Ints, sides: Array) -> Ints:
    """So that a list that is cut short still names both sides."""
    firsts = np.sort(np.unique(sides, return_index=True)[1])
    return np.concatenate([rows[firsts], np.delete(rows, firsts)])
