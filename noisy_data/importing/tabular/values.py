"""A table's values, filled in a column at a time. A large table's stay on disk."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedsift_base.files import check_free_space
from noisy_data.importing.scratch import Scratch
from noisy_data.schema.columns import Values
from noisy_data.schema.task import Ints, LazyValues

IN_MEMORY_CELLS = 2**21
CELL_BYTES = 8


class ValueStore:
    def __init__(self, rows: int, columns: int, near: Path | None) -> None:
        self._shape, self._scratch = (columns, rows), Scratch(near)
        if near and rows * columns > IN_MEMORY_CELLS:  # once here, and once in the shard
            check_free_space(near, 2 * rows * columns * CELL_BYTES)

    def write(self, column: int, rows: slice, values: Values) -> None:
        self._scratch.write((column * self._shape[1] + rows.start) * CELL_BYTES, values.data)

    def take(self, rows: Ints) -> Values | LazyValues:
        columns, length = self._shape
        if columns * length > IN_MEMORY_CELLS:
            return _DiskValues(self, rows, columns)
        whole = np.frombuffer(self._scratch.read(0, columns * length * CELL_BYTES))
        return whole.reshape(self._shape).T[rows]

    def read(self, column: int, rows: Ints) -> Values:
        """The map ends with the call, so that what it touched does not stay in memory."""
        start = column * self._shape[1] * CELL_BYTES
        return np.array(np.memmap(self._scratch.file, float, "r", start, self._shape[1])[rows])


@dataclass(frozen=True)
class _DiskValues(LazyValues):
    store: ValueStore
    rows: Ints
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.width

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self.store.read(key[1], self.rows[key[0]])
        return replace(self, rows=self.rows[key])
