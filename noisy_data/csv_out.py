"""CSV files that a spreadsheet opens as written, and in which text never runs as a formula."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from fedsift_base.files import write_file

FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")
PLAIN_NUMBER = re.compile(r"-\d+(\.\d+)?")


def as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would compute."""
    return f"'{cell}" if FORMULA.match(cell) and not PLAIN_NUMBER.fullmatch(cell) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def csv_line(row: Sequence[object]) -> str:
    text = io.StringIO()
    cells = [as_text(cell) if isinstance(cell, str) else str(cell) for cell in row]
    # Quoted, so that a spreadsheet which splits at semicolons finds no formula inside a cell.
    is_quoted = re.search(r"[;\t]", "".join(cells))
    csv.writer(text, quoting=csv.QUOTE_ALL if is_quoted else csv.QUOTE_MINIMAL).writerow(cells)
    return text.getvalue()


def encoding_for(texts: Iterable[str]) -> str:
    """Excel reads other letters than ASCII as UTF-8 only after a byte order mark."""
    return "ascii" if all(map(str.isascii, texts)) else "utf-8-sig"


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    content = "".join(map(csv_line, (header, *rows)))
    return content.encode(encoding_for([content]), "backslashreplace")


def write_lines(path: Path, lines: Iterable[str], encoding: str) -> None:
    """Write the lines as they come. `path` changes only once all are there."""
    write_file(path, codecs.iterencode(lines, encoding, "backslashreplace"))
