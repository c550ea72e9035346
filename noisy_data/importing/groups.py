"""Which samples belong together, such as a patient's, and so stay on one side of every split."""

import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedsift_base.events import log
from noisy_data.importing.cells import Cells
from noisy_data.importing.tabular.numbers import NO_VALUE
from noisy_data.schema.names import name_key
from noisy_data.schema.task import Ints

LEADING_ZEROS = re.compile(r"^0+(?=\d+$)")  # which a spreadsheet takes from an id
NO_GROUP = 0


@dataclass(frozen=True)
class Grouping:
    name: str  # as a message has it
    read: Callable[[], Collection[str]]
    is_asked_for: bool = False
    is_person: bool = False  # so the same id in another file is the same group


def has_no_value(cell: str) -> bool:
    return name_key(cell) in NO_VALUE


def find_groups(
    groupings: Sequence[Grouping], rows: Ints, is_test: bool, has_other_file: bool
) -> Ints | None:
    """Hashes for the `rows`, by the first grouping that was asked for or whose ids repeat."""
    for grouping in groupings:
        cells = Cells.of(grouping.read()).take(rows)
        is_needed = grouping.is_asked_for or (grouping.is_person and has_other_file)
        if not is_needed and cells.count_different() == len(rows):
            continue
        groups = cells.array(_hash, np.int64)
        lone = np.flatnonzero(groups == NO_GROUP)
        # A sample without an id is a group of its own.
        groups[lone] = -1 - 2 * rows[lone] - is_test
        count = count_groups(groups)
        if len(lone) == len(rows) or (count == len(rows) and not is_needed):
            continue
        if count == 1 < len(rows) and not (grouping.is_asked_for or is_test):
            log.warning("All samples share one %s, so they are not grouped by it.", grouping.name)
            continue
        if count < len(rows):
            found = f"{len(rows):,} samples form {count:,} groups by {grouping.name}"
            log.info("%s. A group stays on one side of every split.", found)
        return groups
    return None


def count_groups(groups: Ints) -> int:
    ordered = np.sort(groups)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _hash(cell: str) -> int:
    """Positive, and the same on every machine."""
    if (key := name_key(cell)) in NO_VALUE:
        return NO_GROUP
    digest = hashlib.blake2b(LEADING_ZEROS.sub("", key).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
