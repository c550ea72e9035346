"""Numbers as people write them: with either decimal mark, grouped digits, or a unit sign."""

import math
import re
from collections.abc import Iterable

from noisy_data.schema.names import name_key

NO_VALUE = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing", "unknown"}
    | {"?", "-", "--", ".", "\u2013", "\u2014", "\\n"}
)
PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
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
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
SIGNS = str.maketrans("\u2212\u00a0\u202f\u2009", "-   ", "$\u20ac\u00a3\u00a5\u200b\ufeff")


def readings(cell: str) -> tuple[float | None, float | None]:
    """The cell's value if the decimal mark is a point, and if it is a comma. NaN for no value."""
    if PLAIN.fullmatch(cell) and not AMBIGUOUS.fullmatch(cell):  # nearly all cells, so be quick
        value = float(cell)
        return value, None if "." in cell else value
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


def marks_shown(values: Iterable[tuple[float | None, float | None]]) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    return {
        "." if by_comma is None else ","
        for by_point, by_comma in values
        if (by_point is None) != (by_comma is None)
    }
