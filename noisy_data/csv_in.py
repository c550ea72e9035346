"""The rows of a CSV or TSV file, in whichever encoding and with whichever separator."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fedsift_base.errors import InputError
from noisy_data.importing.listing import log

MARKS = {  # UTF-32's begin like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
SEPARATORS = "\t;|,"  # a tie goes to the first: beside the others, a comma is a decimal mark
DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
SAMPLED_ROWS, SAMPLED_CHARACTERS = 200, 2**20


def decode(path: Path, content: bytes, encoding: str | None) -> str:
    marked = next((name for mark, name in MARKS.items() if content.startswith(mark)), None)
    if 0 in content[:2]:
        marked = marked or ("utf-16-le" if content[0] else "utf-16-be")
    try:
        try:
            # What is valid UTF-8 is that: --encoding may be meant for another file.
            text = content.decode(marked or (encoding if content.isascii() else None) or "utf-8")
        except UnicodeDecodeError:
            if marked:
                raise
            text = content.decode(encoding or "cp1252")
            if not encoding:
                log.info("%s is not UTF-8, and is read as Windows-1252 (see --encoding).", path)
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {path} as text: {error}. Save it as CSV in UTF-8, or pass --encoding."
        ) from error
    if "\0" in text.partition("\n")[0]:
        raise InputError(f"{path} is not text. Save it as CSV or xlsx.")
    return text.replace("\0", "").rstrip("\x1a")  # fixed-width padding, and DOS's end of file


def split_rows(path: Path, text: str) -> tuple[str, Iterator[list[str]]]:
    """Return the separator and the rows, the empty ones too."""
    if declared := DECLARED_SEPARATOR.match(text):
        return declared[1], _rows(path, text[declared.end() :], declared[1])
    start = text[:SAMPLED_CHARACTERS]
    scores = {separator: _alike(start, separator) for separator in SEPARATORS}
    separator = max(scores, key=scores.__getitem__)
    if not scores[separator]:
        separator = " " if path.suffix.lower() == ".txt" else ","
    return separator, _rows(path, text, separator)


def _reader(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _alike(text: str, separator: str) -> int:
    """How many rows this separator splits into the same number of cells."""
    try:
        rows = islice(filter(any, _reader(text, separator)), SAMPLED_ROWS)
        widths = Counter(len(row) for row in rows if len(row) > 1)
    except csv.Error:
        return 0
    return max(widths.values(), default=0)


def _rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    # A space after a closing quote does no harm, but a quote left open swallows the next rows.
    is_sloppy, number = '"' in text and not _is_well_quoted(text, separator), 1
    try:
        for row in _reader(text, separator):
            if is_sloppy and any("\n" in cell for cell in row):
                raise csv.Error("a cell runs over several lines")
            yield row
            number += 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}: {error}. Look for a quotation mark that is never closed."
        ) from error


def _is_well_quoted(text: str, separator: str) -> bool:
    try:
        for _ in _reader(text, separator, strict=True):
            pass
    except csv.Error:
        return False
    return True
