"""The list of classes or categories in a column, whatever the order of its rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

import numpy as np

from noisy_data.schema.names import name_key, tidy
from noisy_data.schema.task import Ints

FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
DIGITS = re.compile(r"([0-9]{1,100})")
WHOLE_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})([.,]0+|[.,][0-9]{1,30}[eE][+-][0-9]{2})?")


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


def whole_number(text: str) -> str:
    """1 for 1.0000, +1 or 1.0e+00, as programs print it. Other text loses only full width."""
    match = WHOLE_NUMBER.fullmatch(text := tidy(text.translate(FULL_WIDTH)))
    if not match or (value := Decimal(text.replace(",", "."))) != int(value):
        return text
    return str(int(value))


def respellings(cells: Collection[str], classes: Sequence[str] = ()) -> dict[str, str]:
    """The cells that spell a number, or a word in full width, otherwise than is usual."""
    listed, present = set(map(tidy, classes)), set(map(tidy, cells))
    spelt = {whole_number(name): name for name in classes}
    found = {}
    for cell in cells:
        whole = whole_number(cell)
        # These change only to meet another spelling. 1.000 may be a thousand.
        is_unclear = cell[:1] == "+" or cell[-4:] in (".000", ",000") or not cell.isascii()
        if tidy(cell) not in listed and (not is_unclear or whole in spelt or whole in present):
            found[cell] = spelt.get(whole, whole)
    return {cell: name for cell, name in found.items() if name != tidy(cell)}


def positions_in(names: Sequence[str], cells: Sequence[str]) -> Ints:
    """Each cell's position among the names, or -1."""
    by_key = {name_key(name): position for position, name in enumerate(names)}
    by_cell = {cell: by_key.get(name_key(cell), -1) for cell in set(cells)}
    return np.fromiter(map(by_cell.__getitem__, cells), np.int64, len(cells))
