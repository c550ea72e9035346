"""Rows of a table that are equal, or nearly so, where chance does not explain it."""

from collections.abc import Iterator

import numpy as np

from noisy_data.checks.duplicates import apart_from_groups
from noisy_data.checks.neighbours import NEIGHBOUR, NO_PAIRS, Pairs, close_pairs, equal_pairs
from noisy_data.checks.outliers import Mask
from noisy_data.checks.samples import MOST_CELLS, Array, Samples
from noisy_data.schema.columns import Values
from noisy_data.schema.data_warnings import DataWarning
from noisy_data.schema.task import Ints

MOST_HASHED = 2**19  # rows that are kept for comparison
BY_CHANCE = 0.01  # the expected number of natural pairs, under which a pair is a copy
NATURAL_SHARE = 0.1  # of the rows that recur
CHOOSING_COLUMNS, COLUMNS_TRIED = 2, 30  # the finest ones
MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # SplitMix64's
# For near-equal rows:
FIRST_ROWS, FEWEST_COLUMNS, MOST_COLUMNS, FINE_VALUES = 2000, 3, 64, 20
RADIUS, RATIO, TREES = 0.25, 0.15, 2  # the radius is in deviations
SHARE_OF_ROWS = 1 / 3
EXAMPLES = 3


def equal_rows(samples: Samples, drawn: Values) -> Pairs:
    """The pairs of copies. The `drawn` rows tell how often rows agree by chance."""
    ordered = np.sort(_cell_hashes(drawn).T, axis=1)
    agreement = np.array([_pairs_among(column) for column in ordered]) / max(1, len(drawn)) ** 2
    all_pairs = len(samples) ** 2 / 2
    if all_pairs * agreement.prod() >= BY_CHANCE:  # a few coarse columns
        return NO_PAIRS
    pairs = _same_hashes(samples, np.argsort(agreement)[:CHOOSING_COLUMNS])[
        : MOST_CELLS // drawn.shape[1]
    ]
    if not len(pairs) or _has_near_misses(drawn, agreement):
        return NO_PAIRS
    # Even in a fine table, a row of common values, such as an empty one, may recur.
    firsts, places = np.unique(pairs[:, 0], return_inverse=True)
    chance = np.full(len(firsts), all_pairs)
    own = _cell_hashes(samples.inputs(firsts)).T
    for column, cells, least in zip(ordered, own, agreement, strict=True):
        count = np.searchsorted(column, cells, side="right") - np.searchsorted(column, cells)
        chance *= np.maximum((count - 2) / len(drawn), least)
    return apart_from_groups(samples, pairs[chance[places] < BY_CHANCE])


def near_equal_rows(samples: Samples, equal: Pairs) -> Iterator[DataWarning]:
    """Many rows with a twin, as when a patient has several and no column says so."""
    # The same share from the start of each split, so that twins are read together.
    share = min(1, min(FIRST_ROWS, MOST_CELLS // len(samples.task.columns)) / len(samples))
    counts = np.ceil(share * np.diff(samples.starts)).astype(int)
    firsts = [np.arange(start, start + n) for start, n in zip(samples.starts, counts, strict=False)]
    rows = np.setdiff1d(np.concatenate(firsts), equal[:, 1])
    varying = [place for place, column in enumerate(samples.task.columns) if column.varies]
    values = samples.inputs(rows)[:, varying[:MOST_COLUMNS]]
    fine = [len(np.unique(cells)) >= FINE_VALUES for cells in values.T]
    is_filled = ~np.isnan(values[:, fine]).any(axis=1)
    rows, values = rows[is_filled], values[is_filled][:, fine]
    if sum(fine) < FEWEST_COLUMNS or len(rows) <= 2 * NEIGHBOUR:
        return
    # Ranks, so that a long tail does not press all other values together.
    ranks = np.column_stack([np.searchsorted(np.sort(cells), cells) for cells in values.T])
    vectors = (ranks / np.maximum(ranks.std(axis=0), 1)).astype(np.float32)
    distinct = np.sort(np.unique(_cell_hashes(values).sum(axis=1), return_index=True)[1])
    found = close_pairs(vectors[distinct], RADIUS * sum(fine) ** 0.5, RATIO, TREES)
    pairs = apart_from_groups(samples, rows[distinct[found]])
    if len(twins := np.unique(pairs)) < SHARE_OF_ROWS * len(rows):
        return
    crosses: Mask = samples.is_scored(pairs[:, 0]) != samples.is_scored(pairs[:, 1])
    shown = np.unique(pairs[crosses] if crosses.any() else pairs, axis=0)[:EXAMPLES].tolist()
    names = samples.names(np.array(shown))
    examples = "; ".join(f"{names[one]} and {names[other]}" for one, other in shown)
    harm = " They are both trained on and scored on, so the score will be too high."
    yield DataWarning(
        kind="holdout-overlap" if crosses.any() else "duplicates",
        message=f"{len(twins) / len(rows):.0%} of the rows compared nearly equal another, such as "
        f"{examples}.{harm if crosses.any() else ''} If a patient has several rows, name the "
        "column of patients with --group-column.",
    )


def _same_hashes(samples: Samples, choosing: Ints) -> Pairs:
    """Of a large table, keep a share that some columns choose, so that copies stay together."""
    bound = np.uint64(min(2**64 - 1, 2**64 * MOST_HASHED // len(samples)))
    rows: list[Ints] = []
    hashes, room = [], 2 * MOST_HASHED
    for _, start, block in samples.blocks():
        kept = np.flatnonzero(_cell_hashes(block[:, choosing]).sum(axis=1) <= bound)[:room]
        rows.append(start + kept)
        hashes.append(_cell_hashes(block[kept]).sum(axis=1))
        room -= len(kept)
    return np.concatenate(rows)[equal_pairs(np.concatenate(hashes).view(np.int64))]


def _has_near_misses(drawn: Values, agreement: Array) -> bool:
    """Where columns go together, rows agree by nature, and then many differ in one column alone."""
    cells = _cell_hashes(drawn)
    hashes, firsts, counts = np.unique(cells.sum(axis=1), return_index=True, return_counts=True)
    natural = 0.0
    for place in np.argsort(agreement)[:COLUMNS_TRIED]:
        misses = np.count_nonzero(np.diff(np.sort(hashes - cells[firsts, place])) == 0)
        natural += misses * agreement[place]
    return bool(natural > NATURAL_SHARE * np.count_nonzero(counts > 1))


def _pairs_among(ordered: Array) -> float:
    """Twice the number of pairs of equal values."""
    counts = np.diff(
        np.flatnonzero(ordered[1:] != ordered[:-1]), prepend=-1, append=len(ordered) - 1
    )
    return float(counts @ (counts - 1))


def _cell_hashes(values: Values) -> Array:
    """A row's hash is the sum of these, which depend on the value and the column."""
    cells = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)  # one NaN, one zero
    cells += np.arange(1, values.shape[1] + 1, dtype=np.uint64) * MIXERS[1]
    for mixer in MIXERS:
        cells ^= cells >> np.uint64(31)
        cells *= mixer
    return cells ^ (cells >> np.uint64(31))
