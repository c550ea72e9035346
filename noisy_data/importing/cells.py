"""A column of text that is read a block at a time, so that a long table need not fit in memory."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from noisy_data.schema.task import Ints
from noisy_data.storage.shard import LazyNames

BLOCK_ROWS = 2**16
MOST_COUNTED = 200_000  # different cells; far more than any limit on classes or categories
TEXT = pa.large_string()

Block = tuple[slice, pa.Array]


class Cells(LazyNames):
    """`read` gives Arrow arrays of text, or of numbers where the file stores them as such."""

    def __init__(self, size: int, read: Callable[[], Iterable[pa.Array]]) -> None:
        self._size, self._read = size, read

    @staticmethod
    def of(texts: Collection[str]) -> "Cells":
        if isinstance(texts, Cells):
            return texts
        whole = pa.array(texts, TEXT)
        starts = range(0, len(whole), BLOCK_ROWS)
        return Cells(len(whole), lambda: (whole[start : start + BLOCK_ROWS] for start in starts))

    @staticmethod
    def counting(size: int) -> "Cells":
        """1, 2, 3 and so on."""
        starts = range(1, size + 1, BLOCK_ROWS)
        return Cells(
            size, lambda: (pa.array(np.arange(n, min(n + BLOCK_ROWS, size + 1))) for n in starts)
        )

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block.to_pylist() for _, block in self.blocks())

    def __getitem__(self, row: Any) -> Any:
        """Slow: it reads all blocks up to that row's."""
        return next(iter(self.take(np.array([range(self._size)[row]]))))

    def stored_blocks(self) -> Iterator[Block]:
        start = 0
        for block in self._read():
            yield slice(start, start + len(block)), block
            start += len(block)

    def blocks(self) -> Iterator[Block]:
        return ((rows, as_text(block)) for rows, block in self.stored_blocks())

    def take(self, rows: Ints) -> "Cells":
        def in_order() -> Iterator[pa.Array]:
            for span, block in self.stored_blocks():
                first, last = np.searchsorted(rows, [span.start, span.stop])
                if first < last:
                    yield block.take(rows[first:last] - span.start)
                if last == len(rows):
                    return

        def shuffled() -> Iterator[pa.Array]:
            whole = pa.concat_arrays([block for _, block in self.blocks()])
            return (whole.take(rows[n : n + BLOCK_ROWS]) for n in range(0, len(rows), BLOCK_ROWS))

        return Cells(len(rows), in_order if (rows[1:] >= rows[:-1]).all() else shuffled)

    def counts(self) -> Counter[str]:
        """How often each cell occurs. It gives up once it has met `MOST_COUNTED` different ones."""
        counts: Counter[str] = Counter()
        for _, block in self.blocks():
            cells, times = pc.value_counts(block).flatten()
            counts.update(dict(zip(cells.to_pylist(), times.to_pylist(), strict=True)))
            if len(counts) > MOST_COUNTED:
                break
        return counts

    def each(
        self, function: Callable[[str], Any], dtype: DTypeLike
    ) -> Iterator[tuple[slice, NDArray[Any]]]:
        """The function's value for each cell, at the cost of one call for each different one."""
        for rows, block in self.blocks():
            coded = block.dictionary_encode()
            values = np.fromiter(map(function, coded.dictionary.to_pylist()), dtype)
            yield rows, values[coded.indices.to_numpy()]

    def array(self, function: Callable[[str], Any], dtype: DTypeLike) -> NDArray[Any]:
        values = np.empty(self._size, dtype)
        for rows, part in self.each(function, dtype):
            values[rows] = part
        return values

    def replaced(self, by: Mapping[str, str]) -> "Cells":
        def read() -> Iterator[pa.Array]:
            for _, cells in self.each(lambda cell: by.get(cell, cell), object):
                yield pa.array(cells, TEXT)

        return Cells(self._size, read) if by else self

    def filled_from(self, others: Callable[[slice], pa.Array]) -> "Cells":
        """With the cells of `others` in place of empty ones."""

        def read() -> Iterator[pa.Array]:
            for rows, block in self.blocks():
                is_empty = pc.equal(block, "")
                yield pc.if_else(is_empty, others(rows), block) if is_empty.true_count else block

        return Cells(self._size, read)

    def count_different(self) -> int:
        hashes = self.array(hash, np.int64)
        hashes.sort()
        return int(np.count_nonzero(hashes[1:] != hashes[:-1])) + bool(self._size)


def as_text(block: pa.Array) -> pa.Array:
    if block.type == TEXT:
        return block
    is_empty = block.is_null(nan_is_null=True)
    return pc.if_else(is_empty, pa.scalar("", TEXT), block.cast(TEXT))
