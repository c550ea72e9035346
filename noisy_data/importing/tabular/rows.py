"""From rows of text to a sheet: find the header, and store the rest by column."""

import statistics
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedsift_base.errors import InputError
from fedsift_base.events import Advanced, emit, log
from noisy_data.importing.cells import BLOCK_ROWS, TEXT, Cells
from noisy_data.importing.scratch import Scratch
from noisy_data.importing.tabular.numbers import readings
from noisy_data.importing.tabular.sheet import MAX_COLUMNS, Limits, Row, Sheet, too_large
from noisy_data.schema.names import tidy
from noisy_data.schema.task import Ints

TOP_ROWS = 50
BATCH_CELLS, BATCH_ROWS = 2**16, 2**10  # held as Python strings
BLOCK_BYTES = 2**23
SCHEMA = pa.schema([("cells", TEXT)])


@dataclass(frozen=True)
class Heading:
    """How to tell a header: it holds a name that is expected, or else is the first full row."""

    is_header: Callable[[Sequence[str]], bool]
    is_data: Callable[[Row], bool] = lambda row: False
    names: Row = ()  # for a table without one


def trimmed(cells: Iterable[str]) -> Row:
    """Without stray spaces, and without the empty cells at its end."""
    row = list(map(str.strip, cells))
    while row and not row[-1]:
        row.pop()
    return tuple(row)


def sheet_of(
    path: Path,
    raw: Iterator[list[str]],
    heading: Heading,
    limits: Limits,
    near: Path | None,
    separator: str = "",
    lines: int = 0,
) -> Sheet:
    """`raw` has the empty rows too. `lines` is about how many it has, if that is known."""
    top: dict[int, list[str]] = {}
    for number, cells in enumerate(raw, start=1):
        limits.check(path, rows=number)
        if len(cells) > MAX_COLUMNS:
            raise too_large(path, f"{MAX_COLUMNS:,} columns")
        if trimmed(cells):
            top[number] = cells
        if len(top) == TOP_ROWS:
            break
    if not top:
        raise InputError(f"{path} is empty. Check the path.")
    start, header = _header(path, list(top.values()), heading)
    first = list(top)[start]
    if start:
        log.info("%s: the table starts in row %d.", path, first)
    body = chain((top.get(number, []) for number in range(first, max(top) + 1)), raw)

    store, before = _Columns(header, near), first
    for block in _blocks(body, len(header)):
        store.add(block, before)
        before += len(block)
        limits.check(path, rows=before - 1, cells=len(header) * len(store.numbers))
        if lines > BLOCK_ROWS:
            done = min(before, lines)
            emit(Advanced(text=f"Read {done:,} of {lines:,} rows", done=done, total=lines))
    if not store.numbers:
        raise InputError(f"{path} has a header and no rows under it. Check the path.")
    if separator and store.short:
        found = f"{store.short} row(s), from row {store.first_short} on, have fewer cells"
        log.warning("%s: %s than the header. The last ones are taken as empty.", path, found)
    columns = [Cells(len(store.numbers), partial(store.read, n)) for n in range(len(header))]
    return Sheet(path, tuple(map(tidy, header)), columns, store.numbers, separator, store.overlong)


def _header(path: Path, top: list[list[str]], heading: Heading) -> tuple[int, Row]:
    rows = list(map(trimmed, top))
    if heading.names:
        widest, usual = max(map(len, rows)), statistics.mode(map(len, top))
        if len(heading.names) not in (widest, usual):
            raise InputError(
                f"{path} has {usual:,} columns, and --column-names gives {len(heading.names):,} "
                "names. Name each, with commas between them."
            )
        return 0, heading.names
    start = _header_position(rows, heading.is_header)
    if not heading.is_data(rows[start]):
        return start, rows[start]
    return start, tuple(f"column {n}" if cell else "" for n, cell in enumerate(rows[start], 1))


def _header_position(rows: list[Row], is_header: Callable[[Row], bool]) -> int:
    filled = [sum(map(bool, row)) for row in rows]
    usual = statistics.median_high([count for count in filled if count > 1] or [1])
    # pandas and R leave their row numbers without a name.
    counts = [count + (count > 1 and not row[0]) for count, row in zip(filled, rows, strict=True)]
    first_full = next(position for position, count in enumerate(counts) if count >= usual)
    for position, row in enumerate(rows):
        is_wide = filled[position] >= max(usual / 2, min(usual, 2))
        # Further down, a row with a number is data, even if a cell reads 'ID' or 'class'.
        if is_wide and is_header(row) and (position <= first_full or not _has_number(row)):
            return position
    return first_full


def _has_number(row: Row) -> bool:
    return any(cell[-1:].isdigit() and readings(cell) != (None, None) for cell in row)


def _blocks(rows: Iterator[list[str]], width: int) -> Iterator[pa.Array]:
    count, held, size = min(BATCH_ROWS, BATCH_CELLS // width + 1), [], 0
    while batch := list(islice(rows, count)):
        held.append(pa.array(batch, pa.large_list(TEXT)))
        size += held[-1].nbytes
        if size >= BLOCK_BYTES:
            yield pa.concat_arrays(held)
            held, size = [], 0
    if held:
        yield pa.concat_arrays(held)


class _Columns:
    """The rows that hold anything. A header among them, as in joined files, is left out."""

    def __init__(self, header: Row, near: Path | None) -> None:
        self.numbers = array("i")
        self.overlong: dict[int, int] = {}
        self.short = self.first_short = 0
        self._header, self._scratch, self._end = header, Scratch(near), 0
        self._edges: list[Ints] = []  # for each block, where its columns lie in the file

    def add(self, block: pa.Array, first_number: int) -> None:
        cells, offsets = pc.utf8_trim_whitespace(block.flatten()), block.offsets.to_numpy()
        starts, widths = offsets[:-1], np.diff(offsets)
        filled = np.r_[-1, np.flatnonzero(pc.binary_length(cells).to_numpy())]
        used = np.maximum(filled[np.searchsorted(filled, offsets[1:]) - 1] + 1 - starts, 0)
        headers = np.flatnonzero(used == len(self._header))
        for place, name in enumerate(self._header):
            if not len(headers):
                break
            headers = headers[np.asarray(pc.equal(cells.take(starts[headers] + place), name))]
        used[headers] = 0
        if not len(rows := np.flatnonzero(used)):
            return
        starts, widths, used = starts[rows], widths[rows], used[rows]
        for row in np.flatnonzero(used > len(self._header)).tolist():
            self.overlong[len(self.numbers) + row] = int(used[row])
        if len(short := rows[widths < len(self._header)]):
            self.first_short = self.first_short or first_number + int(short[0])
            self.short += len(short)
        self.numbers.frombytes((rows + first_number).astype(np.intc).tobytes())

        cells, edges = pa.concat_arrays([cells, pa.array([""], TEXT)]), [self._end]
        for place in range(len(self._header)):
            column = cells.take(np.where(place < used, starts + place, len(cells) - 1))
            content = pa.record_batch([column], schema=SCHEMA).serialize()
            self._scratch.write(edges[-1], content)
            edges.append(edges[-1] + len(content))
        self._edges.append(np.array(edges))
        self._end = edges[-1]

    def read(self, place: int) -> Iterator[pa.Array]:
        held, rows, size = [], 0, 0
        for edges in self._edges:
            start, end = edges[place : place + 2].tolist()
            content = pa.py_buffer(self._scratch.read(start, end - start))
            held.append(pa.ipc.read_record_batch(content, SCHEMA).column(0))
            rows, size = rows + len(held[-1]), size + end - start
            if rows >= BLOCK_ROWS or size >= BLOCK_BYTES or edges is self._edges[-1]:
                yield pa.concat_arrays(held)
                held, rows, size = [], 0, 0
