"""The rows of a CSV or TSV file, in whichever encoding and with whichever separator."""

import csv
import io
import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.input_files import reading

SEPARATORS = "\t;|,"  # a tie goes to the first: beside the others, a comma is a decimal mark
DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
SAMPLED_ROWS, SAMPLED_CHARACTERS = 200, 2**20


def decode(path: Path, content: bytes, encoding: str | None) -> str:
    """What is valid Unicode is read as that, since `encoding` may be meant for another file."""
    unicode = json.detect_encoding(content)  # by its byte order mark or zero bytes, or else UTF-8
    fix = "Save it as CSV in UTF-8" + ("." if encoding else ", or pass --encoding.")
    with reading(f"{path} as text", fix):
        try:
            is_plain = unicode == "utf-8" and content.isascii()
            text = content.decode(encoding if encoding and is_plain else unicode)
        except UnicodeDecodeError:
            if unicode != "utf-8":
                raise
            text = content.decode(encoding or "cp1252")
            if not encoding:
                log.info("%s is not UTF-8, and is read as Windows-1252 (see --encoding).", path)
    if "\0" in text.partition("\n")[0]:
        raise InputError(f"{path} is not text. Save it as CSV or xlsx.")
    return text.replace("\0", "").rstrip("\x1a")  # fixed-width padding, and DOS's end of file


def csv_rows(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def split_rows(path: Path, text: str, separator: str = "") -> tuple[str, Iterator[list[str]]]:
    """Return the separator, which is found unless given, and the rows, the empty ones too."""
    if separator:
        return separator, _checked_rows(path, text, separator)
    if declared := DECLARED_SEPARATOR.match(text):
        return declared[1], _checked_rows(path, text[declared.end() :], declared[1])
    # csv.Sniffer is misled by title rows and decimal commas.
    scores = {separator: _alike(text[:SAMPLED_CHARACTERS], separator) for separator in SEPARATORS}
    separator = max(scores, key=scores.__getitem__)
    if not scores[separator]:
        separator = " " if path.suffix.lower() == ".txt" else ","
    return separator, _checked_rows(path, text, separator)


def _alike(text: str, separator: str) -> int:
    """How many rows this separator splits into the same number of cells."""
    try:
        rows = islice(filter(any, csv_rows(text, separator)), SAMPLED_ROWS)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
    except csv.Error:
        return 0


def _checked_rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    # A space after a closing quote does no harm, but a quote left open swallows the next rows.
    is_sloppy, number = False, 1
    try:
        deque(csv_rows(text if '"' in text else "", separator, strict=True), maxlen=0)
    except csv.Error:
        is_sloppy = True
    try:
        for row in csv_rows(text, separator):
            if is_sloppy and any("\n" in cell for cell in row):
                raise csv.Error("a cell runs over several lines")
            yield row
            number += 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}: {error}. Look for a quotation mark that is never closed."
        ) from error
