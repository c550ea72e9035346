"""Columns of a table that are constant, give the label away, or hold a stray value."""

from collections.abc import Iterator

import numpy as np

from noisy_data.checks.outliers import FEWEST
from noisy_data.checks.samples import UNKNOWN, Samples, quoted
from noisy_data.checks.wording import about_samples
from noisy_data.schema.columns import NUMBER, Values
from noisy_data.schema.data_warnings import DataWarning
from noisy_data.schema.task import Ints

MOSTLY_FILLED = 0.9  # a column of ones and empty cells is a tick box
LEAK_ROWS = 10_000
FEWEST_CHANGES = 8  # of label, for their absence to mean something
# Of the changes that a column without information would leave:
COPY_LEAVES, MEASURE_LEAVES = 0.2, 0.03
STRAY_SHARE, GAP, FEWEST_VALUES = 0.02, 5.0, 10


def constant_columns(samples: Samples, drawn: Values) -> Iterator[DataWarning]:
    """The task's statistics are those of all training rows."""
    trained = sum(split.shard.manifest.size for split in samples.splits if not split.is_scored)
    for column in samples.task.columns if len(drawn) > 2 else ():
        if not column.count:
            value = "empty in every row"
        elif column.varies or len(column.categories) > 1 or column.count < MOSTLY_FILLED * trained:
            continue
        else:
            value = f"{column.mean:.8g}" if column.kind == NUMBER else quoted(column.categories[0])
            value += " in every row" if column.count == trained else " in every filled row"
        yield DataWarning(
            kind="constant-column",
            message=f"The column {quoted(column.name)} is {value}, so these data teach nothing "
            "about it. If that stands for a missing value, empty the cells. If no site has other "
            "values, pass it to --ignore.",
        )


def label_leaks(samples: Samples, rows: Ints, drawn: Values) -> Iterator[DataWarning]:
    """Sort the rows by a column. If it gives the label away, neighbours have the same one."""
    labels = samples.labels(rows)
    order = np.random.RandomState(0).permutation(np.flatnonzero(labels != UNKNOWN))[:LEAK_ROWS]
    # One row of each group, or whatever is particular to a patient would seem to leak.
    order = order[np.sort(np.unique(samples.groups(rows)[order], return_index=True)[1])]
    labels = labels[order]
    shares = np.bincount(labels) / len(labels)
    by_chance, classes = 1 - shares @ shares, np.count_nonzero(shares)
    for place, column in enumerate(samples.task.columns):
        cells = np.nan_to_num(drawn[order, place], nan=np.inf)
        ranking = np.argsort(cells)
        is_new = cells[ranking][1:] != cells[ranking][:-1]
        changes = np.diff(labels[ranking]) != 0
        # The order of two values that each recur, such as two categories, says nothing.
        recurs = ~(np.append(True, is_new) & np.append(is_new, True))
        counts = ~(is_new & recurs[1:] & recurs[:-1])
        is_coarse = is_new.sum() <= 2 * classes
        left = (changes & counts).sum() - (0 if is_coarse else classes - 1)
        expected = by_chance * counts.sum()
        most = COPY_LEAVES if is_coarse else MEASURE_LEAVES
        if expected >= max(FEWEST_CHANGES, 2 * classes) and left <= most * expected:
            yield DataWarning(
                kind="label-leak",
                message=f"The column {quoted(column.name)} alone gives the label of "
                f"{'nearly ' if left > 0 else ''}every row, so it is likely a leak. If it is "
                "not known when a prediction is needed, pass it to --ignore.",
            )


def stray_values(samples: Samples, rows: Ints, drawn: Values) -> Iterator[DataWarning]:
    sets, around_names = [], []
    for column, cells in zip(samples.task.columns, drawn.T, strict=True):
        if column.kind == NUMBER and len(strays := _beyond_a_gap(cells)):
            sets.append(rows[strays])
            start = f"The column {quoted(column.name)} is {_span(cells[strays])} in "
            end = (
                f", far from the usual {_span(np.delete(cells, strays))}. Correct a slip or "
                "another unit, and empty a cell that stands for a missing value."
            )
            around_names.append((start, end))
    return about_samples(
        samples, "outliers", sets, len(sets), lambda place, names: names.join(around_names[place])
    )


def _span(cells: Values) -> str:
    low, high = np.nanmin(cells), np.nanmax(cells)
    return f"{low:.8g}" if low == high else f"{low:.8g} to {high:.8g}"


def _beyond_a_gap(cells: Values) -> Ints:
    """The few cells that lie several times as far from the median as any other.

    A long tail has no such gap, whereas it has many values beyond any number of deviations.
    """
    filled = np.sort(cells[~np.isnan(cells)])
    if len(filled) < FEWEST or np.count_nonzero(np.diff(filled)) < FEWEST_VALUES:
        return np.empty(0, np.int64)
    median, most = filled[len(filled) // 2], max(1, int(STRAY_SHARE * len(filled)))
    ends = np.concatenate([filled[: most + 1], filled[-most - 1 :]])
    furthest = np.sort(np.abs(ends - median))[-most - 1 :]
    gaps = np.flatnonzero(furthest[1:] > GAP * furthest[:-1])
    limit = furthest[gaps[0]] if len(gaps) and furthest[0] else np.inf
    return np.flatnonzero(np.abs(cells - median) > limit)
