"""What every reader finds: the samples, and what is wrong with some of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.schema.columns import Column
from noisy_data.schema.task import Inputs, Ints
from noisy_data.storage.photos import Photos

LONGEST_QUOTE = 120
FEW = 5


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
        self.source, self.where = source, where
        self._size, self._skip_bad = size, skip_bad
        self._found: dict[int, list[str]] = defaultdict(list)
        self._repeats: list[int] = []
        self._advice: dict[str, None] = {}

    def add(self, row: int, text: str, advice: str = "") -> None:
        self._found[row].append(text)
        if advice:
            self._advice[advice] = None

    def add_repeat(self, row: int) -> None:
        """Leave out a row that says again what another one said."""
        self._repeats.append(row)

    def __contains__(self, row: int) -> bool:
        return row in self._found

    @property
    def good(self) -> Ints:
        return np.delete(np.arange(self._size), [*self._found, *self._repeats])

    def settle(self) -> Ints:
        """Return the good rows. Unless bad ones may be skipped, there must be none."""
        lines = [f"{self.where(row)}: {'; '.join(self._found[row])}" for row in sorted(self._found)]
        good, count = self.good, f"{len(lines):,} of {self._size:,}"
        if lines and not (self._skip_bad and len(good)):
            listed = "\n  - ".join([f"{count} entries in {self.source} cannot be used:", *lines])
            fix = "Correct them, or pass --skip-bad to leave them out"
            advice = [*self._advice, f"{fix if len(good) else 'Correct them'}."]
            problems = (f"{self.source}, {line}" for line in lines)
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
    groups: Sequence[str] | None = None  # the column that names each sample's client
    column: Callable[[str, str], list[str]] | None = None  # of its table, by name and purpose
    repeat_advice: str = ""  # for an id with two labels
