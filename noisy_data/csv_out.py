"""CSV files that a spreadsheet opens as written, and in which text never runs as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")
PLAIN_NUMBER = re.compile(r"-\d+(\.\d+)?")


def as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would compute."""
    return f"'{cell}" if FORMULA.match(cell) and not PLAIN_NUMBER.fullmatch(cell) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    # Quoted, so that a spreadsheet which splits at semicolons finds no formula inside a cell.
    plain, quoted = csv.writer(text), csv.writer(text, quoting=csv.QUOTE_ALL)
    for row in (header, *rows):
        cells = [as_text(cell) if isinstance(cell, str) else str(cell) for cell in row]
        (quoted if re.search(r"[;\t]", "".join(cells)) else plain).writerow(cells)
    content = text.getvalue()
    # Excel reads other letters than ASCII as UTF-8 only after a byte order mark.
    return content.encode("ascii" if content.isascii() else "utf-8-sig", "backslashreplace")
