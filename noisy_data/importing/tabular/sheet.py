"""A user's table: its header, wherever that stands, and its rows of text."""

import statistics
import sys
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.csv_in import decode, split_rows
from noisy_data.importing.listing import Faults, quoted, some
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.numbers import readings
from noisy_data.importing.tabular.xlsx import TOP_ROWS, workbook_rows
from noisy_data.input_files import read_file
from noisy_data.schema.names import name_key, tidy

MAX_BYTES = 256 * 2**20
MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 2_000_000, 20_000, 50_000_000
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm")
OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".json", ".jsonl", ".gz")
ZIP_MARK, OLD_EXCEL_MARK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

Row = tuple[str, ...]


class MissingColumnError(InputError):
    """A table lacks a column that a flag names."""

    name = ""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: Row  # "" for a column without a name
    rows: list[Row]  # without their empty cells at the end
    numbers: Sequence[int]  # as a spreadsheet counts them
    separator: str  # "" in an xlsx file

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.rows]

    def find(self, name: str) -> int | None:
        key = name_key(name)
        found = [place for place, own in enumerate(self.header) if own.casefold() == key]
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns {quoted(name)}. Rename them.")
        return found[0] if found else None

    def require(self, name: str, purpose: str) -> int:
        if (place := self.find(name)) is None:
            error = MissingColumnError(
                f"{self.path} has no column {quoted(name)} {purpose}. {self.offer()}"
            )
            error.name = name
            raise error
        return place

    def column(self, name: str, purpose: str) -> list[str]:
        return self.cells(self.require(name, purpose))

    def offer(self) -> str:
        return f"Its columns are {some([name for name in self.header if name], 30)}."

    def where(self, row: int) -> str:
        return f"row {self.numbers[row]}"

    def faults(self, skip_bad: bool) -> Faults:
        """Begin with the rows whose cells have slipped past the header's end."""
        faults = Faults(self.path, len(self.rows), self.where, skip_bad)
        advice = "Name every column, and put quotes round a cell that holds the separator."
        for position, row in enumerate(self.rows):
            if len(row) > len(self.header):
                faults.add(position, f"{len(row)} cells under {len(self.header)} columns", advice)
        return faults


def read_bytes(path: Path) -> bytes:
    content = read_file(path, MAX_BYTES, "Check the path, or use a part of a large table.")
    if content.startswith(OLD_EXCEL_MARK) or path.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"{path} is in a format that fedsift does not read. Save it as CSV, or as xlsx "
            "without a password."
        )
    return content


def read_sheet(
    path: Path,
    options: ReadOptions,
    expected: Collection[str],
    is_data: Callable[[Row], bool] = lambda row: False,
    may_be_one_column: bool = False,
) -> Sheet:
    """The header holds one of the `expected` names or is the first full row, unless `is_data`."""
    keys = set(map(name_key, expected))

    def is_header(row: Iterable[str]) -> bool:
        return not keys.isdisjoint(map(name_key, row))

    content, separator = read_bytes(path), ""
    if content.startswith(ZIP_MARK):
        with workbook_rows(path, options.sheet, is_header) as raw:
            rows, numbers, widths = collect(path, raw)
    else:
        if options.sheet is not None:
            raise InputError(f"--sheet needs an xlsx file, and {path} is text. Leave it out.")
        text = decode(path, content, options.encoding)
        # Under a lone column's name, a semicolon or a bar is part of a text.
        is_lone = may_be_one_column and is_header([text.partition("\n")[0].strip('"\r')])
        separator, raw = split_rows(path, text, "," if is_lone else "")
        if text.count("\n") > MAX_ROWS or text.count(separator) > MAX_CELLS:
            raise _too_large(path, f"{MAX_ROWS:,} rows or {MAX_CELLS:,} cells")
        rows, numbers, widths = collect(path, raw)
    if not rows:
        raise InputError(f"{path} is empty. Check the path.")

    start = _header_position(rows[:TOP_ROWS], is_header)
    if start:
        log.info("%s: the table starts in row %d.", path, numbers[start])
    header, body = rows[start], range(start, len(rows))
    if not is_header(header) and is_data(header):
        header = tuple(f"column {n}" if cell else "" for n, cell in enumerate(header, start=1))
    kept = array("q", (row for row in body if rows[row] != header))  # joined files repeat it
    if not kept:
        raise InputError(f"{path} has a header and no rows under it. Check the path.")
    if len(header) * len(kept) > MAX_CELLS:
        raise _too_large(path, f"{MAX_CELLS:,} cells")
    if separator and (short := [numbers[n] for n in kept if widths[n] < len(header)]):
        found = f"{len(short)} row(s), from row {short[0]} on, have fewer cells than the header"
        log.warning("%s: %s. The last ones are taken as empty.", path, found)
    names = tuple(map(tidy, header))
    places = array("q", (numbers[n] for n in kept))
    return Sheet(path, names, [rows[n] for n in kept], places, separator)


def collect(path: Path, raw: Iterable[list[str]]) -> tuple[list[Row], Sequence[int], list[int]]:
    """The rows that hold anything, with their numbers and widths. Equal cells share memory."""
    rows, numbers, widths, count = [], array("q"), [], 0
    for number, cells in enumerate(raw, start=1):
        count += len(cells)
        if number > MAX_ROWS or len(cells) > MAX_COLUMNS or count > MAX_CELLS:
            limits = f"{MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells"
            raise _too_large(path, limits)
        row = list(map(sys.intern, map(str.strip, cells)))
        while row and not row[-1]:
            row.pop()
        if row:
            rows.append(tuple(row))
            numbers.append(number)
            widths.append(len(cells))
    return rows, numbers, widths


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


def _too_large(path: Path, limit: str) -> InputError:
    return InputError(f"{path} is over the limit of {limit} for a table. Use a part of it.")
