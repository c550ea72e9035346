"""What every reader finds: the samples, and what is wrong with some of them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.schema.columns import Column
from noisy_data.schema.task import Inputs, Ints
from noisy_data.storage.photos import Photos

if TYPE_CHECKING:
    from noisy_data.importing.cells import Cells
    from noisy_data.importing.groups import Grouping

LONGEST_QUOTE = 120
FEW = 5
MOST_NAMED = 10_000  # bad samples; the rest are counted


def quoted(text: str) -> str:
    """A user's text, on one short line."""
    line = " ".join(text.splitlines())
    return f"'{line}'" if len(line) <= LONGEST_QUOTE else f"'{line[:60]}...{line[-57:]}'"


def some(texts: Sequence[str], most: int = FEW) -> str:
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + more


class Faults:
    """Collects the bad samples of one source, so that they are all named at once."""

    def __init__(
        self, source: Path, size: int, where: Callable[[int], str], skip_bad: bool
    ) -> None:
        self.source, self.where, self.skip_bad = source, where, skip_bad
        self._is_bad = np.zeros(size, bool)
        self._found: dict[int, list[str]] = defaultdict(list)
        self._repeats: list[int] = []
        self._advice: dict[str, None] = {}
        self._good: Ints | None = None

    def add(self, row: int, text: str, advice: str = "") -> None:
        self.add_unnamed(row)
        if row in self._found or len(self._found) < MOST_NAMED:
            self._found[row].append(text)
        if advice:
            self._advice[advice] = None

    def add_unnamed(self, rows: Ints | int) -> None:
        self._is_bad[rows], self._good = True, None

    def add_cells(self, cells: "Cells", texts: Mapping[str, str], advice: str = "") -> None:
        """Add each row whose cell is a key of `texts`."""
        if texts:
            rows = np.flatnonzero(cells.array(texts.__contains__, bool))
            for row, cell in zip(rows[:MOST_NAMED].tolist(), cells.take(rows), strict=False):
                self.add(row, texts[cell], advice)
            self.add_unnamed(rows)

    def add_repeat(self, row: int) -> None:
        """Leave out a row that says again what another one said."""
        self._repeats.append(row)
        self._good = None

    def __contains__(self, row: int) -> bool:
        return bool(self._is_bad[row])

    @property
    def good(self) -> Ints:
        if self._good is None:
            is_good = ~self._is_bad
            is_good[self._repeats] = False
            self._good = np.flatnonzero(is_good)
        return self._good

    def settle(self) -> Ints:
        """Return the good rows. Unless bad ones may be skipped, there must be none."""
        lines = [f"{self.where(row)}: {'; '.join(self._found[row])}" for row in sorted(self._found)]
        good, bad = self.good, int(self._is_bad.sum())
        count = f"{bad:,} of {len(self._is_bad):,}"
        if lines and not (self.skip_bad and len(good)):
            more = [f"and {bad - len(lines):,} more"] * (bad > len(lines))
            heading = f"{count} entries in {self.source} cannot be used:"
            fix = "Correct them, or pass --skip-bad to leave them out"
            advice = [*self._advice, f"{fix if len(good) else 'Correct them'}."]
            problems = (f"{self.source}, {line}" for line in lines)
            listed = "\n  - ".join([heading, *lines, *more])
            raise InputError("\n".join([listed, *advice]), problems=problems)
        for line in lines:
            log.warning("Skipped %s", line)
        if lines:
            log.warning("Skipped %s entries in %s.", count, self.source)
        return good


@dataclass(frozen=True)
class Loaded:
    inputs: Inputs  # of the good rows only
    columns: tuple[Column, ...] = ()
    photos: Photos | None = None


@dataclass(frozen=True)
class Listing:
    """The samples are listed first, so that a wrong flag is refused before the slow part."""

    names: Sequence[str]
    faults: Faults
    load: Callable[[], Loaded]  # adds the inputs' faults, and settles them all
    labels: Sequence[str] = ()
    has_cells: bool = True  # for labels; a folder's name means what it says
    sites: Sequence[str] | None = None  # the column that names each sample's client
    groupings: Sequence["Grouping"] = ()  # the likeliest first
    column: Callable[[str, str], Sequence[str]] | None = None  # of its table, by name and purpose
    ids: Sequence[str] | None = None  # each of which may have only one label
    repeat_advice: str = ""  # for one with two
