"""What a spreadsheet makes of text that it takes for a number or a date."""

import math
import re

from noisy_data.importing.tabular.numbers import readings
from noisy_data.schema.names import name_key

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
TIME_WORDS = ("t", "am", "pm")
TOKEN = re.compile(r"[0-9]{1,4}|[a-z]+|[^\s./:,-]")
SCIENTIFIC = re.compile(r"\d[.,]?(\d*)e\+\d+")
FEWEST_DIGITS, MOST_DIGITS = 3, 15  # that a spreadsheet shows of a number


def could_become(original: str, cell: str) -> bool:
    original, cell = name_key(original), name_key(cell)
    if cell == original or is_same_number(original, cell):
        return True
    if "?" in cell and cell.encode("ascii", "replace") == original.encode("ascii", "replace"):
        return True  # saved in an encoding that lacks its letters
    before, after = _date_parts(original), _date_parts(cell)
    return len(before) > 1 and set(before) <= set(after)


def is_same_number(original: str, cell: str) -> bool:
    short = SCIENTIFIC.fullmatch(cell.lower())
    digits = min(max(len(short[1]) + 1, FEWEST_DIGITS), MOST_DIGITS) if short else MOST_DIGITS
    return any(
        math.isclose(before, after, rel_tol=10.0 ** (1 - digits))
        for before in readings(original)
        for after in readings(cell)
        if before is not None and after is not None
    )


def _date_parts(text: str) -> list[int]:
    """Its days, months and two-digit years, or none if it is no date."""
    if text.isdigit():
        return []
    parts = []
    for token in TOKEN.findall(text):
        if token.isascii() and token.isdigit():
            parts.append(int(token) % 100 if 1900 <= int(token) < 2100 else int(token))
        elif token[:3] in MONTHS:
            parts.append(MONTHS.index(token[:3]) + 1)
        elif token not in TIME_WORDS:
            return []
    return parts
