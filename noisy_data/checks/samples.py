"""Several shards as one list of samples, read in blocks so that memory stays flat."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from noisy_data.schema.names import name_key
from noisy_data.schema.task import Embeddings, Ints
from noisy_data.storage.shard import GROUPS, INPUTS, LABELS, Shard

BLOCK_BYTES, MAPPED_BYTES = 2**20, 2**24
MOST_ROWS, MOST_CELLS = 100_000, 2_000_000
UNKNOWN = -1  # as a label

Array = NDArray[Any]


def quoted(text: str) -> str:
    """A user's text on one line, and whole, so that a file can be found by it."""
    return f"'{' '.join(text.splitlines())}'"


@dataclass(frozen=True, eq=False)
class Split:
    """A shard, and the part that it plays."""

    shard: Shard
    place: str = ""  # what a message adds to a sample's name
    is_scored: bool = False
    labels: Ints | None = None  # in place of its own, such as those before a scene's noise
    embeddings: Embeddings | None = None

    def read(self, file: str, rows: Ints | slice) -> Array:
        if file == LABELS and self.labels is not None:
            return self.labels[rows]
        if file == INPUTS and INPUTS not in self.shard.manifest.files:  # texts
            return self.shard.inputs[rows]
        return _read_rows(self.shard.folder / file, rows)


class Samples:
    """A row counts through all the `splits`. Rows that are asked for must be in rising order."""

    def __init__(self, splits: Sequence[Split]) -> None:
        self.splits, self.task = splits, splits[0].shard.manifest.task
        self.starts = np.cumsum([0, *(split.shard.manifest.size for split in splits)])
        self._is_scored = np.array([split.is_scored for split in splits])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def split_of(self, rows: Ints) -> Ints:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def is_scored(self, rows: Ints) -> NDArray[np.bool_]:
        return self._is_scored[self.split_of(rows)]

    def spread(self) -> Ints:
        """All rows of a table, or as many as a check needs, drawn evenly from start to end."""
        most = min(MOST_ROWS, MOST_CELLS // len(self.task.columns))
        if len(self) <= most:
            return np.arange(len(self))
        edges = np.arange(most + 1) * len(self) // most
        return np.random.RandomState(0).randint(edges[:-1], edges[1:])

    def inputs(self, rows: Ints) -> Array:
        return self._gathered(rows, self._inputs)

    def labels(self, rows: Ints) -> Ints:
        return self._gathered(rows, lambda split, own: split.read(LABELS, own))

    def groups(self, rows: Ints) -> Ints:
        """A sample without a group is given a negative one, which no other split has either."""

        def read(split: Split, own: Ints) -> Ints:
            has_groups = GROUPS in split.shard.manifest.files
            return split.read(GROUPS, own) if has_groups else np.full(len(own), -1)

        groups = self._gathered(rows, read)
        return np.where(groups < 0, -1 - rows, groups)

    def names(self, rows: Ints) -> dict[int, str]:
        """What a message calls each of the rows, which may come in any order."""
        found: dict[int, str] = {}
        for split, start, own in self._by_split(np.unique(rows)):
            place = f" ({split.place})" if split.place else ""
            names = zip(own.tolist(), split.shard.names_of(own), strict=True)
            found |= {start + row: quoted(name) + place for row, name in names}
        return found

    def blocks(self, file: str = INPUTS) -> Iterator[tuple[Split, int, Array]]:
        """Each block of `file`, with its split and its first row."""
        width = len(self.task.columns) * 8 or math.prod(self.task.shape) * 4  # as floats
        step = max(1, BLOCK_BYTES // (width if file == INPUTS else 8))
        for split, start in zip(self.splits, self.starts.tolist(), strict=False):
            if file == GROUPS and GROUPS not in split.shard.manifest.files:
                continue
            for first in range(0, split.shard.manifest.size, step):
                rows = slice(first, first + step)
                block = self._inputs(split, rows) if file == INPUTS else split.read(file, rows)
                yield split, start + first, block

    def _inputs(self, split: Split, rows: Ints | slice) -> Array:
        inputs, own = split.read(INPUTS, rows), split.shard.manifest.task
        if own.columns == self.task.columns:
            return inputs
        # Shards that were imported apart have their own order of columns and of categories.
        places = {name_key(column.name): place for place, column in enumerate(own.columns)}
        order = [places[name_key(column.name)] for column in self.task.columns]
        own = own.model_copy(update={"columns": tuple(own.columns[place] for place in order)})
        inputs = inputs[:, order]
        kinds = zip(own.columns, self.task.columns, strict=True)
        inputs[:, [theirs.kind != ours.kind for theirs, ours in kinds]] = np.nan
        return np.asarray(self.task.input_type.recoded(inputs, own))

    def _gathered(self, rows: Ints, read: Callable[[Split, Ints], Array]) -> Array:
        pieces = [read(split, own) for split, _, own in self._by_split(rows)]
        return np.concatenate(pieces or [read(self.splits[0], rows)])

    def _by_split(self, rows: Ints) -> Iterator[tuple[Split, int, Ints]]:
        cuts = np.searchsorted(rows, self.starts)
        for place in np.flatnonzero(np.diff(cuts)).tolist():
            start = int(self.starts[place])
            yield self.splits[place], start, rows[cuts[place] : cuts[place + 1]] - start


def _read_rows(path: Path, rows: Ints | slice) -> Array:
    """Map the file anew for each stretch of it, since touched pages count as memory till then."""
    if isinstance(rows, slice):
        return np.array(np.load(path, mmap_mode="r")[rows])
    stretches = rows * np.load(path, mmap_mode="r")[:1].nbytes // MAPPED_BYTES
    pieces = np.split(rows, np.flatnonzero(np.diff(stretches)) + 1)
    return np.concatenate([np.load(path, mmap_mode="r")[piece] for piece in pieces])
