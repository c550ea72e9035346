"""The list of classes or categories in a column, whatever the order of its rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from noisy_data.schema.names import name_key, tidy
from noisy_data.schema.task import Ints

DIGITS = re.compile(r"([0-9]{1,100})")


def natural_key(text: str) -> tuple[str, str]:
    """A sort key under which 2 comes before 10, and case does not count.

    Class ids and sample order follow from it, so it cannot change. natsort differs: it puts 007
    before 10, and a1 before a-1.
    """
    return DIGITS.sub(lambda run: f"0{chr(len(run[0]))}{run[0]}", text.casefold()), text


def distinct_names(cells: Iterable[str]) -> tuple[str, ...]:
    """Each name in its commonest spelling. A tie goes to the lower case."""
    counts: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        counts[tidy(cell)] += count
    rarest_first = sorted(counts, key=lambda name: (counts[name], name))
    commonest = {name_key(name): name for name in rarest_first if name}
    return tuple(sorted(commonest.values(), key=natural_key))


def positions_in(names: Sequence[str], cells: Sequence[str]) -> Ints:
    """Each cell's position among the names, or -1."""
    by_key = {name_key(name): position for position, name in enumerate(names)}
    by_cell = {cell: by_key.get(name_key(cell), -1) for cell in set(cells)}
    return np.fromiter(map(by_cell.__getitem__, cells), np.int64, len(cells))
