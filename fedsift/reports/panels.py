"""Any number of lines, dealt into panels so that each stays legible."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from fedsift.reports.canvas import COLOURS, FAINT, INK, Chart, wrapped
from fedsift.reports.pooling import TRAINING, rank

MARKERS = "os^DvPX*"
DASHES = ("-", "--", "-.", ":")
MOST_CROSSED = 6  # lines in a panel that mixes scenes; otherwise, one for each colour
FEW_LINES, FEW_PANELS = 4, 12
MOST_COLUMNS, MOST_PANELS, MOST_MARKERS = 4, 16, 10
WIDTHS = {1: 6.0, 2: 10.0, 3: 12.0, 4: 12.0}  # inches, by the number of columns
LETTERS_AN_INCH, LINE_INCHES = 12.5, 0.2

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


@dataclass(frozen=True)
class Axis:
    title: str
    is_log: bool = False
    is_whole: bool = False
    unit: str | None = None  # if given, ticks take prefixes such as k and M


def line_charts(
    name: str, caption: str, lines: Sequence[Line], x: Axis, y: Axis, *, scatter: bool = False
) -> Iterator[Chart]:
    if not lines:
        return
    varying = [facet for facet in lines[0].labels if len(_keys(lines, [facet])) > 1]
    inner = _within_a_panel(lines, varying)
    outer = [facet for facet in varying if facet not in inner]
    panels = _keys(lines, outer)
    pages = math.ceil(len(panels) / MOST_PANELS)
    size = math.ceil(len(panels) / pages)
    for page in range(pages):
        own = panels[page * size : (page + 1) * size]
        figure = _Sheet(lines, inner, outer, scatter).draw(own, x, y)
        if pages == 1:
            yield Chart(name, caption, figure)
        else:
            yield Chart(f"{name}-{page + 1}", f"{caption} Part {page + 1} of {pages}.", figure)


def _key(line: Line, facets: Sequence[str]) -> Key:
    return tuple(line.labels[facet] for facet in facets)


def _keys(lines: Sequence[Line], facets: Sequence[str]) -> list[Key]:
    keys = {_key(line, facets) for line in lines}
    return sorted(keys, key=lambda key: [*map(rank, facets, key), key])


def _within_a_panel(lines: Sequence[Line], varying: list[str]) -> list[str]:
    """Choose the facets that colours tell apart, so as to need few panels.

    If possible those are how runs trained, so that a method has one colour in every figure.
    """
    if len(lines) <= FEW_LINES:
        return varying

    training = set(varying) & set(TRAINING) or set(varying)

    def fits(facets: list[str]) -> bool:
        is_plain = len(facets) == 1 or set(facets) <= set(TRAINING)
        return len(_keys(lines, facets)) <= (len(COLOURS) if is_plain else MOST_CROSSED)

    def cost(facets: list[str]) -> tuple[int, bool, int]:
        panels = _keys(lines, [facet for facet in varying if facet not in facets])
        return max(len(panels), FEW_PANELS), set(facets) != training, len(panels)

    choices = (list(each) for n in range(len(varying) + 1) for each in combinations(varying, n))
    return min(filter(fits, choices), key=cost)


def _columns(panels: list[Key]) -> int:
    """A full grid of two facets keeps its columns; anything else fills its rows evenly."""
    last = len({key[-1:] for key in panels})
    if 1 < last <= MOST_COLUMNS < len(panels) == last * len({key[:-1] for key in panels}):
        return MOST_COLUMNS // last * last
    return math.ceil(len(panels) / math.ceil(len(panels) / MOST_COLUMNS))


def _text(key: Key) -> str:
    return ", ".join(filter(None, key)) or "usual settings"


class _Sheet:
    def __init__(
        self, lines: Sequence[Line], inner: list[str], outer: list[str], scatter: bool
    ) -> None:
        self._lines, self._inner, self._outer, self._scatter = lines, inner, outer, scatter
        self._series = _keys(lines, inner)

    def draw(self, panels: list[Key], x: Axis, y: Axis) -> Figure:
        columns = _columns(panels)
        rows = math.ceil(len(panels) / columns)
        width = WIDTHS[columns]
        letters = int((width - 0.8) / columns * LETTERS_AN_INCH)
        titles = [wrapped(_text(key), letters) if self._outer else "" for key in panels]
        tallest = max(len(title.splitlines()) for title in titles)
        height = rows * ((3.2 if columns < 3 else 2.1) + tallest * LINE_INCHES) + 0.5
        figure = Figure((width, height), layout="constrained")
        first: Axes | None = None
        for index, (key, title) in enumerate(zip(panels, titles, strict=True)):
            axes = figure.add_subplot(rows, columns, index + 1, sharex=first, sharey=first)
            first = first or axes
            is_lowest, is_left = index + columns >= len(panels), index % columns == 0
            axes.set(xlabel=x.title if is_lowest else "", ylabel=y.title if is_left else "")
            axes.tick_params(labelbottom=is_lowest, labelleft=is_left)
            axes.set_title(title, y=1)  # a given height saves measuring every tick
            axes.grid(True)
            self._fill(axes, key)
        assert first is not None
        _scale(first, x, y, x_ticks=5 if columns > 2 else 7)
        self._add_legend(figure, width)
        return figure

    def _look(self, key: Key) -> dict[str, Any]:
        index = self._series.index(key)
        look = {"color": COLOURS[index], "marker": MARKERS[index]}
        if self._scatter:  # hollow, since scenes often coincide
            return look | {"linestyle": "none", "ms": 9, "mfc": "none", "mew": 1.3}
        return look | {"linestyle": DASHES[index % len(DASHES)], "ms": 5}

    def _fill(self, axes: Axes, panel: Key) -> None:
        if self._scatter:
            corner = min(min(line.x) for line in self._lines)
            axes.axline((corner, corner), slope=1, color=FAINT, linewidth=1, zorder=1)
        for line in self._lines:
            if _key(line, self._outer) != panel:
                if not self._inner and not self._scatter:  # a lone line needs the others
                    axes.plot(line.x, line.y, color=FAINT, linewidth=0.7, zorder=1)
                continue
            look = self._look(_key(line, self._inner))
            step = 1 if self._scatter else math.ceil(len(line.x) / MOST_MARKERS)
            axes.plot(line.x, line.y, markevery=slice(None, None, -step), zorder=3, **look)
            if line.deviation is not None:
                low, high = np.subtract(line.y, line.deviation), np.add(line.y, line.deviation)
                axes.fill_between(line.x, low, high, color=look["color"], alpha=0.15, linewidth=0)
            if line.level is not None:
                axes.axhline(line.level, color=look["color"], linestyle=(0, (1, 3)), linewidth=1.2)
            if line.dots:
                axes.plot(*line.dots, **look | {"ms": 3.5, "mfc": look["color"], "mew": 0})

    def _add_legend(self, figure: Figure, width: float) -> None:
        series = self._series if self._inner else []
        entries = [(Line2D([], [], **self._look(key)), _text(key)) for key in series]
        if any(line.level is not None for line in self._lines):
            rule = Line2D([], [], color=INK, linestyle=(0, (1, 3)), linewidth=1.2)
            entries.append((rule, "FedNoisy's last 10"))
        if not entries:
            return
        room = int(width * LETTERS_AN_INCH)
        texts = [wrapped(text, room - 10) for _, text in entries]
        longest = max(len(part) for text in texts for part in text.splitlines())
        rows = math.ceil(len(texts) / max(1, room // (longest + 8)))
        legend = figure.legend(
            [handle for handle, _ in entries],
            ["-"] * len(texts),  # a label that starts with _ would be dropped here
            loc="outside lower center",
            ncols=math.ceil(len(texts) / rows),
            handlelength=3.2,
        )
        for label, text in zip(legend.get_texts(), texts, strict=True):
            label.set_text(text)
        lines = rows + sum(text.count("\n") for text in texts)
        figure.set_figheight(figure.get_figheight() + lines * LINE_INCHES)


def _scale(axes: Axes, x: Axis, y: Axis, x_ticks: int) -> None:
    axes.set(xscale="log" if x.is_log else "linear", yscale="log" if y.is_log else "linear")
    for axis, wish, ticks in ((axes.xaxis, x, x_ticks), (axes.yaxis, y, 7)):
        if wish.is_log:
            axis.set_major_locator(LogLocator(numticks=ticks + 1))
            axis.set_minor_formatter(NullFormatter())
        else:
            steps, fewest = [1, 2, 5, 10], 1 if wish.is_whole else 2
            locator = MaxNLocator(ticks, steps=steps, integer=wish.is_whole, min_n_ticks=fewest)
            axis.set_major_locator(locator)
        if wish.unit is not None:
            axis.set_major_formatter(EngFormatter(wish.unit))
        elif wish.is_log:
            axis.set_major_formatter("{x:,g}")
