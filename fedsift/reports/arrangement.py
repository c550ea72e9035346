"""Which lines share a panel, and how panels fill a figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from fedsift.reports.canvas import COLOURS
from fedsift.reports.pooling import TRAINING, rank

MOST_CROSSED = 6  # lines in a panel that mixes scenes; otherwise, one for each colour
FEW_LINES, FEW_PANELS, MOST_COLUMNS = 4, 12, 4

Key = tuple[str, ...]
Numbers = Sequence[float]


@dataclass(frozen=True)
class Line:
    labels: dict[str, str]  # by facet
    x: Numbers
    y: Numbers
    deviation: Numbers | None = None
    level: float | None = None  # the paper's result, drawn as a rule
    dots: tuple[Numbers, Numbers] | None = None


def key_of(line: Line, facets: Sequence[str]) -> Key:
    return tuple(line.labels[facet] for facet in facets)


def keys_of(lines: Sequence[Line], facets: Sequence[str]) -> list[Key]:
    keys = {key_of(line, facets) for line in lines}
    return sorted(keys, key=lambda key: [*map(rank, facets, key), key])


def within_a_panel(lines: Sequence[Line], varying: list[str]) -> list[str]:
    """Choose the facets that colours tell apart, so as to need few panels.

    If possible those are how runs trained, so that a method has one colour in every figure.
    """
    if len(lines) <= FEW_LINES:
        return varying

    training = set(varying) & set(TRAINING) or set(varying)

    def fits(facets: list[str]) -> bool:
        is_plain = len(facets) == 1 or set(facets) <= set(TRAINING)
        return len(keys_of(lines, facets)) <= (len(COLOURS) if is_plain else MOST_CROSSED)

    def cost(facets: list[str]) -> tuple[int, bool, int]:
        panels = keys_of(lines, [facet for facet in varying if facet not in facets])
        return max(len(panels), FEW_PANELS), set(facets) != training, len(panels)

    choices = (list(each) for n in range(len(varying) + 1) for each in combinations(varying, n))
    return min(filter(fits, choices), key=cost)


def columns_for(panels: list[Key]) -> int:
    """A full grid of two facets keeps its columns; anything else fills its rows evenly."""
    if len(panels) == MOST_COLUMNS:
        return 2
    last = len({key[-1:] for key in panels})
    if 1 < last <= MOST_COLUMNS < len(panels) == last * len({key[:-1] for key in panels}):
        return MOST_COLUMNS // last * last
    return math.ceil(len(panels) / math.ceil(len(panels) / MOST_COLUMNS))
