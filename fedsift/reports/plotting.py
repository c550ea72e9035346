"""One look for all figures, and any number of lines laid out in legible panels."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from fedsift.reports.pooling import TRAINING, Key, rank

FORMATS = ("png", "pdf")
DPI = 150
FONT = "DejaVu Sans"  # as in STYLE
INK, FAINT = "#222222", "#c8c8c8"
# Okabe and Ito's colours, with grey for their yellow. Markers and dashes repeat what they say.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#56b4e9", "#888888")
STYLE = Path(__file__).with_name("figures.mplstyle")

MAX_CROSSED = 6  # lines in a panel that mixes scenes; otherwise, one for each colour
FEW_LINES, FEW_PANELS, MAX_COLUMNS = 4, 12, 4
MARKERS = "os^DvPX*"
DASHES = ("-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)))
DOTTED = (0, (1, 3))
MAX_PANELS, MAX_MARKERS = 16, 8
WIDTHS = {1: 6.0, 2: 10.0, 3: 12.0, 4: 12.0}  # inches, by the number of columns
LINE_INCHES, KEY_INCHES = 0.2, 0.9  # a line of text; a legend's sample line and gaps

Numbers = Sequence[float]


class Chart(NamedTuple):
    name: str
    caption: str
    figure: Figure


def plot_style() -> AbstractContextManager[None]:
    """Figures are made and rendered inside this, whatever the user's matplotlibrc says."""
    return style.context(["default", STYLE])


def render(figure: Figure, file_format: str) -> bytes:
    content = io.BytesIO()
    undated = {"CreationDate": None} if file_format == "pdf" else {"Software": None}
    figure.savefig(content, format=file_format, dpi=DPI, metadata=undated)
    return content.getvalue()


def can_draw(text: str) -> bool:
    return all(letter.isprintable() and ord(letter) in _glyphs() for letter in text)


def wrapped(text: str, inches: float) -> str:
    """A letter that the font lacks is spelt as its code, where it would be an empty box."""
    spelt = "".join(letter if can_draw(letter) else ascii(letter)[1:-1] for letter in text)
    letters, filled = len(spelt), spelt
    while letters > 1 and (width := _inches_of(filled)) > inches:
        letters = max(1, min(letters - 1, int(max(map(len, filled.splitlines())) * inches / width)))
        filled = textwrap.fill(spelt, letters, break_on_hyphens=False)
    return filled


def _inches_of(text: str) -> float:
    font, measure = font_manager.FontProperties(), text_to_path.get_text_width_height_descent
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / 72


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont(FONT)).get_charmap())


@dataclass(frozen=True)
class Line:
    labels: dict[str, str]  # by facet
    x: Numbers
    y: Numbers
    deviation: Numbers | None = None
    level: float | None = None  # the paper's result, drawn as a rule
    dots: tuple[Numbers, Numbers] | None = None


def _key_of(line: Line, facets: Sequence[str]) -> Key:
    return tuple(line.labels[facet] for facet in facets)


def _keys_of(lines: Sequence[Line], facets: Sequence[str]) -> list[Key]:
    keys = {_key_of(line, facets) for line in lines}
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
        return len(_keys_of(lines, facets)) <= (len(COLOURS) if is_plain else MAX_CROSSED)

    def cost(facets: list[str]) -> tuple[int, bool, int]:
        panels = _keys_of(lines, [facet for facet in varying if facet not in facets])
        return max(len(panels), FEW_PANELS), set(facets) != training, len(panels)

    choices = (list(each) for n in range(len(varying) + 1) for each in combinations(varying, n))
    return min(filter(fits, choices), key=cost)


def _columns_for(panels: list[Key]) -> int:
    """A full grid of two facets keeps its columns; anything else fills its rows evenly."""
    if len(panels) == MAX_COLUMNS:
        return 2
    last = len({key[-1:] for key in panels})
    if 1 < last <= MAX_COLUMNS < len(panels) == last * len({key[:-1] for key in panels}):
        return MAX_COLUMNS // last * last
    return math.ceil(len(panels) / math.ceil(len(panels) / MAX_COLUMNS))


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
    varying = [facet for facet in lines[0].labels if len(_keys_of(lines, [facet])) > 1]
    inner = _within_a_panel(lines, varying)
    outer = [facet for facet in varying if facet not in inner]
    panels = _keys_of(lines, outer)
    if outer and not inner and not scatter:
        caption += " Grey lines are those of the other panels."
    pages = math.ceil(len(panels) / MAX_PANELS)
    size = math.ceil(len(panels) / pages)
    for page in range(pages):
        own = panels[page * size : (page + 1) * size]
        figure = _PanelGrid(lines, inner, outer, _keys_of(lines, inner), scatter).draw(own, x, y)
        if pages == 1:
            yield Chart(name, caption, figure)
        else:
            yield Chart(f"{name}-{page + 1}", f"{caption} Part {page + 1} of {pages}.", figure)


def _text(key: Key) -> str:
    return ", ".join(filter(None, key)) or "usual settings"


@dataclass(frozen=True)
class _PanelGrid:
    lines: Sequence[Line]
    inner: list[str]  # the facets that colours tell apart
    outer: list[str]  # those that panels do
    series: list[Key]
    scatter: bool

    def draw(self, panels: list[Key], x: Axis, y: Axis) -> Figure:
        columns = _columns_for(panels)
        rows = math.ceil(len(panels) / columns)
        width = WIDTHS[columns]
        room = (width - 0.8) / columns - 0.2
        titles = [wrapped(_text(key), room) if self.outer else "" for key in panels]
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
        index = self.series.index(key)
        look = {"color": COLOURS[index], "marker": MARKERS[index]}
        if self.scatter:  # hollow, since scenes often coincide
            return look | {"linestyle": "none", "ms": 9, "mfc": "none", "mew": 1.3}
        return look | {"linestyle": DASHES[index % len(DASHES)], "ms": 5}

    def _fill(self, axes: Axes, panel: Key) -> None:
        if self.scatter:
            axes.axline((0, 0), slope=1, color=FAINT, linewidth=1, zorder=1)
        for line in self.lines:
            if _key_of(line, self.outer) != panel:
                if not self.inner and not self.scatter:  # a lone line needs the others
                    axes.plot(line.x, line.y, color=FAINT, linewidth=0.7, zorder=1)
                continue
            look = self._look(key := _key_of(line, self.inner))
            step = 1 if self.scatter else math.ceil(len(line.x) / MAX_MARKERS)
            marked = sum(divmod(self.series.index(key), step)) % step, step  # lines may coincide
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
        series = self.series if self.inner else []
        entries = [(Line2D([], [], **self._look(key)), _text(key)) for key in series]
        if any(line.level is not None for line in self.lines):
            rule = Line2D([], [], color=INK, linestyle=DOTTED, linewidth=1.2)
            entries.append((rule, "FedNoisy's last 10"))
        if not entries:
            return
        room = (width if len(entries) <= FEW_LINES else width / 2) - KEY_INCHES
        texts = [wrapped(text, room) for _, text in entries]
        widest = max(map(_inches_of, texts)) + KEY_INCHES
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
