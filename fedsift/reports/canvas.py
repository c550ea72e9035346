"""What all figures share: one look whatever the user's matplotlibrc says, and literal text."""

import io
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from matplotlib import font_manager, style
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path

FORMATS = ("png", "pdf")
DPI = 150
FONT = "DejaVu Sans"  # it ships with matplotlib
INK, FAINT = "#222222", "#c8c8c8"
# Okabe and Ito's colours, with grey for their yellow. Markers and dashes repeat what they say.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#56b4e9", "#888888")
STYLE = {
    "font.family": FONT,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


class Chart(NamedTuple):
    name: str
    caption: str
    figure: Figure


@contextmanager
def house_style() -> Iterator[None]:
    """Figures are made and rendered inside this."""
    with style.context(["default", STYLE]):
        yield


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
    while letters > 1 and (width := inches_of(filled)) > inches:
        letters = max(1, min(letters - 1, int(max(map(len, filled.splitlines())) * inches / width)))
        filled = textwrap.fill(spelt, letters, break_on_hyphens=False)
    return filled


def inches_of(text: str) -> float:
    font, measure = font_manager.FontProperties(), text_to_path.get_text_width_height_descent
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / 72


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont(FONT)).get_charmap())
