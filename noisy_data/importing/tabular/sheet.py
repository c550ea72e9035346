"""A user's table, in whichever format it came: named columns of cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedsift_base.errors import InputError
from noisy_data.importing.cells import Cells
from noisy_data.importing.listing import Faults, quoted, some
from noisy_data.schema.names import name_key

MAX_COLUMNS = 20_000
NAME_THEM = "If its header is missing, add a row of names, or pass them as --column-names."

Row = tuple[str, ...]


@dataclass(frozen=True)
class Limits:
    bytes: int
    rows: int
    cells: int

    def check(self, path: Path, *, size: int = 0, rows: int = 0, cells: int = 0) -> None:
        for found, most, unit in (
            (size / 2**20, self.bytes / 2**20, "MiB"),
            (rows, self.rows, "rows"),
            (cells, self.cells, "cells"),
        ):
            if found > most:
                raise too_large(path, f"{most:,.0f} {unit}")


IN_MEMORY = Limits(256 * 2**20, 2_000_000, 50_000_000)
STREAMED = Limits(16 * 2**30, 20_000_000, 1_000_000_000)


def too_large(path: Path, limit: str) -> InputError:
    return InputError(f"{path} is over the limit of {limit} for such a table. Use a part of it.")


class MissingColumnError(InputError):
    """A table lacks a column that a flag names."""

    name = ""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: Row  # "" for a column without a name
    columns: Sequence[Cells]
    numbers: Sequence[int]  # of the rows, as a spreadsheet counts them
    separator: str = ""  # of a text file
    overlong: Mapping[int, int] = field(default_factory=dict)  # rows, with their widths
    idle: frozenset[int] = frozenset()  # a labelling tool's own columns
    answers: tuple[int, ...] = ()  # the columns that hold what its annotators chose

    @property
    def size(self) -> int:
        return len(self.numbers)

    def cells(self, column: int) -> Cells:
        return self.columns[column]

    def find(self, name: str) -> int | None:
        key = name_key(name)
        found = [place for place, own in enumerate(self.header) if own.casefold() == key]
        if len(found) > 1:
            raise InputError(
                f"{self.path} has {len(found)} columns {quoted(name)}. Rename them. {NAME_THEM}"
            )
        return found[0] if found else None

    def require(self, name: str, purpose: str) -> int:
        if (place := self.find(name)) is None:
            error = MissingColumnError(
                f"{self.path} has no column {quoted(name)} {purpose}. {self.offer()}"
            )
            error.name = name
            raise error
        return place

    def places(self, entries: Sequence[str], flag: str, may_lack: bool = False) -> list[int]:
        """An entry is one column's name, or several with commas between them."""
        return [
            self.require(name, f"for {flag}")
            for entry in entries
            for name in ([entry] if self.find(entry) is not None else entry.split(","))
            if not may_lack or self.find(name) is not None
        ]

    def others(self, *taken: int | None) -> list[int]:
        left_out = {*taken, *self.idle}
        return [place for place in range(len(self.header)) if place not in left_out]

    def column(self, name: str, purpose: str) -> Cells:
        return self.cells(self.require(name, purpose))

    def named(self, places: Sequence[int]) -> str:
        return some([self.header[place] for place in places], 30)

    def offer(self) -> str:
        return f"Its columns are {some([name for name in self.header if name], 30)}. {NAME_THEM}"

    def where(self, row: int) -> str:
        return f"row {self.numbers[row]}"

    def faults(self, skip_bad: bool) -> Faults:
        """Begin with the rows whose cells have slipped past the header's end."""
        faults = Faults(self.path, self.size, self.where, skip_bad)
        advice = "Name every column, and put quotes round a cell that holds the separator."
        for row, width in self.overlong.items():
            faults.add(row, f"{width} cells under {len(self.header)} columns", advice)
        return faults
