"""Any number of lines, dealt into panels so that each stays legible."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from fedsift.reports.arrangement import (
    FEW_LINES,
    Key,
    Line,
    columns_for,
    key_of,
    keys_of,
    within_a_panel,
)
from fedsift.reports.canvas import COLOURS, FAINT, INK, Chart, inches_of, wrapped

MARKERS = "os^DvPX*"
DASHES = ("-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)))
DOTTED = (0, (1, 3))
MOST_PANELS, MOST_MARKERS = 16, 8
WIDTHS = {1: 6.0, 2: 10.0, 3: 12.0, 4: 12.0}  # inches, by the number of columns
LINE_INCHES, KEY_INCHES = 0.2, 0.9  # a line of text; a legend's sample line and gaps


@dataclass(frozen=True)
class Axis:
    title: str
    is_log: bool = False
    is_whole: bool = False
    shows_zero: bool = False
    unit: str | None = None  # if given, ticks take prefixes such as k and M


def line_charts(
    name: str, caption: str, lines: Sequence[Line], x: Axis, y: Axis, *, scatter: bool = False
) -> Iterator[Chart]:
    if not lines:
        return
    varying = [facet for facet in lines[0].labels if len(keys_of(lines, [facet])) > 1]
    inner = within_a_panel(lines, varying)
    outer = [facet for facet in varying if facet not in inner]
    panels = keys_of(lines, outer)
    if outer and not inner and not scatter:
        caption += " Grey lines are those of the other panels."
    pages = math.ceil(len(panels) / MOST_PANELS)
    size = math.ceil(len(panels) / pages)
    for page in range(pages):
        own = panels[page * size : (page + 1) * size]
        figure = _Sheet(lines, inner, outer, scatter).draw(own, x, y)
        if pages == 1:
            yield Chart(name, caption, figure)
        else:
            yield Chart(f"{name}-{page + 1}", f"{caption} Part {page + 1} of {pages}.", figure)


def _text(key: Key) -> str:
    return ", ".join(filter(None, key)) or "usual settings"


class _Sheet:
    def __init__(
        self, lines: Sequence[Line], inner: list[str], outer: list[str], scatter: bool
    ) -> None:
        self._lines, self._inner, self._outer, self._scatter = lines, inner, outer, scatter
        self._series = keys_of(lines, inner)

    def draw(self, panels: list[Key], x: Axis, y: Axis) -> Figure:
        columns = columns_for(panels)
        rows = math.ceil(len(panels) / columns)
        width = WIDTHS[columns]
        room = (width - 0.8) / columns - 0.2
        titles = [wrapped(_text(key), room) if self._outer else "" for key in panels]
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
            axes.axline((0, 0), slope=1, color=FAINT, linewidth=1, zorder=1)
        for line in self._lines:
            if key_of(line, self._outer) != panel:
                if not self._inner and not self._scatter:  # a lone line needs the others
                    axes.plot(line.x, line.y, color=FAINT, linewidth=0.7, zorder=1)
                continue
            look = self._look(key := key_of(line, self._inner))
            step = 1 if self._scatter else math.ceil(len(line.x) / MOST_MARKERS)
            marked = sum(divmod(self._series.index(key), step)) % step, step  # lines may coincide
            axes.plot(line.x, line.y, markevery=marked, zorder=3, **look)
            if line.deviation is not None:
                low, high = np.subtract(line.y, line.deviation), np.add(line.y, line.deviation)
                axes.fill_between(line.x, low, high, color=look["color"], alpha=0.15, linewidth=0)
            if line.level is not None:
                axes.axhline(line.level, color=look["color"], linestyle=DOTTED, linewidth=1.2)
            if line.dots:
                look |= {"ms": 3.5, "mfc": look["color"], "mew": 0}
                axes.plot(*line.dots, **look)

    def _add_legend(self, figure: Figure, width: float) -> None:
        series = self._series if self._inner else []
        entries = [(Line2D([], [], **self._look(key)), _text(key)) for key in series]
        if any(line.level is not None for line in self._lines):
            rule = Line2D([], [], color=INK, linestyle=DOTTED, linewidth=1.2)
            entries.append((rule, "FedNoisy's last 10"))
        if not entries:
            return
        room = (width if len(entries) <= FEW_LINES else width / 2) - KEY_INCHES
        texts = [wrapped(text, room) for _, text in entries]
        widest = max(map(inches_of, texts)) + KEY_INCHES
        rows = math.ceil(len(texts) / max(1, width // widest))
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
    if x.shows_zero:
        axes.update_datalim([(0, 0)], updatey=False)
    for axis, wish, ticks in ((axes.xaxis, x, x_ticks), (axes.yaxis, y, 7)):
        if wish.is_log:
            axis.set_major_locator(LogLocator(numticks=ticks))
            axis.set_minor_formatter(NullFormatter())
        else:
            steps, fewest = [1, 2, 5, 10], 1 if wish.is_whole else 2
            locator = MaxNLocator(ticks, steps=steps, integer=wish.is_whole, min_n_ticks=fewest)
            axis.set_major_locator(locator)
        if wish.unit is not None:
            axis.set_major_formatter(EngFormatter(wish.unit))
        elif wish.is_log:
            axis.set_major_formatter("{x:,g}")
