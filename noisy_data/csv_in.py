"""The rows of a CSV or TSV file, in whichever encoding and with whichever separator."""

import csv
import io
import json
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.input_files import reading

SEPARATORS = "\t;|,"  # a tie goes to the first: beside the others, a comma is a decimal mark
DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
BINARY = re.compile(r".*\0[^\0\s,;|\"]")  # zeros in the first line, and not as padding
SAMPLED_ROWS, PIECE = 200, 2**20
END_OF_FILE = "\x1a"  # DOS's


class TextFile:
    """A file that can be read many times, a piece at a time.

    What is valid Unicode is read as that, since `encoding` may be meant for another file.
    """

    def __init__(self, path: Path, file: IO[bytes], encoding: str | None) -> None:
        self.path, self._file = path, file
        self._fix = "Save it as CSV in UTF-8" + ("." if encoding else ", or pass --encoding.")
        file.seek(0)
        self._encoding: str = json.detect_encoding(file.read(4))  # by its mark or zero bytes
        if self._encoding == "utf-8":
            try:
                if all(piece.isascii() for piece in self._decoded()):
                    self._encoding = encoding or "utf-8"
                else:
                    deque(self._decoded(), maxlen=0)
            except UnicodeDecodeError:
                self._encoding = encoding or "cp1252"
                if not encoding:
                    log.info("%s is not UTF-8, and is read as Windows-1252 (see --encoding).", path)
        with reading(f"{path} as text", self._fix):
            if BINARY.match(next(self._decoded(), "")):
                raise InputError(f"{path} is not text. Save it as CSV or xlsx.")
        self.start = next(self.pieces(), "")

    def pieces(self) -> Iterator[str]:
        """The text, with every kind of line end as a line feed."""
        with reading(f"{self.path} as text", self._fix):
            for piece in self._decoded():
                piece = piece.replace("\0", "")  # fixed-width padding
                yield piece.rstrip(END_OF_FILE)

    def lines(self) -> Iterator[str]:
        def whole_lines() -> Iterator[io.StringIO]:
            rest: list[str] = []
            for piece in self.pieces():
                if end := piece.rfind("\n") + 1:
                    yield io.StringIO("".join([*rest, piece[:end]]))
                    rest = []
                rest.append(piece[end:])
            yield io.StringIO("".join(rest))

        return chain.from_iterable(whole_lines())

    def _decoded(self) -> Iterator[str]:
        self._file.seek(0)
        text = io.TextIOWrapper(self._file, self._encoding)
        try:
            yield from iter(partial(text.read, PIECE), "")
        finally:
            if not text.closed:
                text.detach()  # or it would close the file


def decode(path: Path, content: bytes, encoding: str | None) -> str:
    return "".join(TextFile(path, io.BytesIO(content), encoding).pieces())


def csv_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def separator_of(text: TextFile, otherwise: str = ",") -> str:
    if declared := DECLARED_SEPARATOR.match(text.start):
        return declared[1]
    # csv.Sniffer is misled by title rows and decimal commas.
    scores = {separator: _alike(text.start, separator) for separator in SEPARATORS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else otherwise


def _alike(text: str, separator: str) -> int:
    """How many rows this separator splits into the same number of cells."""
    try:
        rows = islice(filter(any, csv_rows(io.StringIO(text), separator)), SAMPLED_ROWS)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
    except csv.Error:
        return 0


def split_rows(text: TextFile, separator: str) -> Iterator[list[str]]:
    """The rows, the empty ones too."""

    def rows(strict: bool) -> Iterator[list[str]]:
        lines = text.lines()
        if DECLARED_SEPARATOR.match(text.start):
            lines = chain(["\n"], islice(lines, 1, None))
        return csv_rows(lines, separator, strict)

    # A space after a closing quote does no harm, but a quote left open swallows the next rows.
    is_sloppy, number = False, 1
    try:
        if any('"' in piece for piece in text.pieces()):
            deque(rows(strict=True), maxlen=0)
    except csv.Error:
        is_sloppy = True
    try:
        for row in rows(strict=False):
            if is_sloppy and any("\n" in cell for cell in row):
                raise csv.Error("a cell runs over several lines")
            yield row
            number += 1
    except csv.Error as error:
        raise InputError(
            f"{text.path}, row {number}: {error}. Look for a quotation mark that is never closed."
        ) from error
