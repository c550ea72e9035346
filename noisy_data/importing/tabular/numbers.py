"""Numbers as people write them: with either decimal mark, grouped digits, or a unit sign."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from noisy_data.schema.columns import Values
from noisy_data.schema.names import name_key
from noisy_data.vocabulary import FULL_WIDTH

NO_VALUE = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing", "unknown"}
    | {"?", "-", "--", ".", "\u2013", "\u2014", "\\n"}
)
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
USUAL = r"^-?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?$"  # nearly all cells, which Arrow reads
GROUPED = r"[1-9]\d{{0,2}}(?:[{0} '\u2019]\d{{2,3}})*[{0} '\u2019]\d{{3}}"
FORMS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|{GROUPED.format(other)})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
        r"|[+-]?inf(?:inity)?",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
GROUP_MARKS = {mark: re.compile(rf"[{other} '\u2019]") for mark, other in (".,", ",.")}
SIGNS = str.maketrans("\u2212\u00a0\u202f\u2009", "-   ", "$\u20ac\u00a3\u00a5\u200b\ufeff")


def readings(cell: str) -> tuple[float | None, float | None]:
    """The cell's value if the decimal mark is a point, and if it is a comma. NaN for no value."""
    if name_key(cell) in NO_VALUE:
        return math.nan, math.nan
    cell = cell.translate(FULL_WIDTH).translate(SIGNS).strip()
    return _read(cell, "."), _read(cell, ",")


def _read(cell: str, mark: str) -> float | None:
    digits = cell.removesuffix("%").rstrip()
    if not FORMS[mark].fullmatch(digits):
        return None
    value = float(GROUP_MARKS[mark].sub("", digits).replace(mark, "."))
    return value / 100 if cell.endswith("%") else value


@dataclass(frozen=True)
class Readings:
    """The `readings` of a block of cells. A value means nothing where its mark does not fit."""

    values: Values  # 2 x cells: by a point, and by a comma
    fits: NDArray[np.bool_]

    @classmethod
    def of(cls, block: pa.Array) -> "Readings":
        values, fits = np.empty((2, len(block))), np.ones((2, len(block)), bool)
        if not pa.types.is_large_string(block.type):
            exact = block.cast(pa.string()) if pa.types.is_decimal(block.type) else block
            values[:] = np.asarray(exact.cast(pa.float64(), safe=False))
            return cls(values, fits)
        is_usual = np.asarray(pc.match_substring_regex(block, USUAL))
        if len(usual := np.flatnonzero(is_usual)):
            values[:, usual], fits[:, usual] = _read_usual(block.take(usual))
        if len(rest := np.flatnonzero(~is_usual)):
            coded = block.take(rest).dictionary_encode()
            found = np.array([readings(cell) for cell in coded.dictionary.to_pylist()], object).T
            codes = coded.indices.to_numpy()
            values[:, rest] = found.astype(float)[:, codes]
            fits[:, rest] = np.not_equal(found, np.array(None))[:, codes]
        return cls(values, fits)

    def under(self, mark: str) -> Values:
        """Each cell's value, by this decimal mark if it fits."""
        first = ".,".index(mark)
        return np.asarray(np.where(self.fits[first], self.values[first], self.values[1 - first]))

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        return {mark for n, mark in enumerate(".,") if (self.fits[n] > self.fits[1 - n]).any()}

    @property
    def is_ambiguous(self) -> NDArray[np.bool_]:
        differs = (self.values[0] != self.values[1]) & ~np.isnan(self.values[0])
        return np.asarray(self.fits.all(0) & differs)


def _read_usual(cells: pa.Array) -> tuple[Values, NDArray[np.bool_]]:
    has = np.array([np.asarray(pc.match_substring(cells, mark)) for mark in ".,"])
    pointed = pc.replace_substring(cells, ",", ".") if has[1].any() else cells
    values, fits = np.tile(np.asarray(pointed.cast(pa.float64())), (2, 1)), ~has[::-1]
    if has.any():
        either = pc.match_substring_regex(pointed, r"^-?[1-9][0-9]{0,2}\.[0-9]{3}([eE].*)?$")
        rows = np.flatnonzero(np.asarray(either))
        thousands = pc.replace_substring(pointed.take(rows), ".", "").cast(pa.float64())
        other = has[0, rows].astype(int)
        values[other, rows], fits[other, rows] = np.asarray(thousands), True
    return values, fits
