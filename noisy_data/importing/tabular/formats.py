"""Open a table in any of the formats that fedsift reads."""

import io
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from fedsift_base.errors import InputError
from noisy_data.csv_in import TextFile, separator_of, split_rows
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular import calamine, label_studio, xlsx
from noisy_data.importing.tabular.parquet import read_parquet
from noisy_data.importing.tabular.rows import Heading, sheet_of
from noisy_data.importing.tabular.sheet import IN_MEMORY, STREAMED, Limits, Row, Sheet, too_large
from noisy_data.input_files import read_file, reading
from noisy_data.schema.names import name_key

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".json")
STATISTICS_FORMATS = (".sav", ".dta", ".sas7bdat", ".rds", ".rdata", ".feather", ".arrow", ".pkl")
OTHER_FORMATS = (".numbers", ".jsonl", ".gz", ".fods", ".xml", ".xlsb", *STATISTICS_FORMATS)
ZIP_MARK, OLD_EXCEL_MARK, PARQUET_MARK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
MARKUP = ("<!doctype", "<html", "<table", "<?xml", "<meta")  # what web exports often call xls
FIX = "Check the path, or use a part of a large table."


def read_sheet(
    path: Path,
    options: ReadOptions,
    expected: Collection[str],
    is_data: Callable[[Row], bool] = lambda row: False,
    *,
    may_be_one_column: bool = False,
    streamed: bool = False,
) -> Sheet:
    """The header holds one of the `expected` names or is the first full row, unless `is_data`.

    With `streamed`, the caller never holds a whole column, so the higher limits apply.
    """
    keys, limits = set(map(name_key, expected)), STREAMED if streamed else IN_MEMORY
    heading = Heading(lambda row: not keys.isdisjoint(map(name_key, row)), is_data, options.header)
    is_named_parquet = path.suffix.lower() == ".parquet"
    with io.BytesIO() if is_named_parquet and path.is_dir() else opened(path) as file:
        mark = file.read(4)
        if is_workbook(mark):
            with workbook_rows(path, mark, options.sheet, heading.is_header) as rows:
                return label_studio.by_task(sheet_of(path, rows, heading, IN_MEMORY, options.near))
        if options.sheet is not None:
            raise InputError(f"--sheet needs a workbook, and {path} is none. Leave it out.")
        size = file.seek(0, io.SEEK_END)
        limits.check(path, size=size)
        is_parquet = mark == PARQUET_MARK or is_named_parquet
        if options.header and (is_parquet or path.suffix.lower() == ".json"):
            raise InputError(f"{path} names its columns. Leave out --column-names.")
        if is_parquet:
            return read_parquet(path, limits)
        if path.suffix.lower() == ".json":
            IN_MEMORY.check(path, size=size)
            return label_studio.read_json(TextFile(path, file, options.encoding))
        text = TextFile(path, file, options.encoding)
        if text.start.lstrip()[:9].lower().startswith(MARKUP):
            raise InputError(f"{path} is a web page or XML. Open it, and save it as CSV or xlsx.")
        # Under a lone column's name, a semicolon or a bar is part of a text.
        lone = may_be_one_column and heading.is_header([text.start.partition("\n")[0].strip('"')])
        separator = "," if lone else separator_of(text, " " if _is_txt(path) else ",")
        lines = _count_lines(text, separator, limits)
        rows = split_rows(text, separator)
        sheet = sheet_of(path, rows, heading, limits, options.near, separator, lines)
    return label_studio.by_task(sheet)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"{path} is in a format that fedsift does not read. Save it as CSV, xlsx or Parquet."
        )
    with reading(path, FIX):  # a pipe can be read only once
        file = path.open("rb") if path.is_file() else io.BytesIO(_whole(path))
    with file:
        yield file


def is_workbook(mark: bytes) -> bool:
    return mark in (ZIP_MARK, OLD_EXCEL_MARK)


def workbook_rows(
    path: Path, mark: bytes, sheet: str | None, is_header: Callable[[Sequence[str]], bool]
) -> AbstractContextManager[Iterator[list[str]]]:
    """Yield a sheet's rows, the empty ones too. The content tells the format, not the suffix."""
    with reading(path, FIX):
        IN_MEMORY.check(path, size=path.stat().st_size)
    if mark == OLD_EXCEL_MARK:
        return calamine.xls_rows(path, sheet, is_header)
    with (
        reading(f"{path} as an xlsx or ods file", "Save it again."),
        zipfile.ZipFile(path) as parts,
    ):
        is_ods = calamine.ODS_CELLS in parts.namelist()
    return (calamine.ods_rows if is_ods else xlsx.xlsx_rows)(path, sheet, is_header)


def _whole(path: Path) -> bytes:
    return read_file(path, IN_MEMORY.bytes, FIX)


def _is_txt(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def _count_lines(text: TextFile, separator: str, limits: Limits) -> int:
    """This is far quicker than parsing, so a file past a limit is refused at once."""
    lines = cells = unbroken = 0
    for piece in text.pieces():
        ends = piece.count("\n")
        lines, cells = lines + ends, cells + piece.count(separator)
        unbroken = 0 if ends else unbroken + len(piece)
        limits.check(text.path, rows=lines, cells=cells)
        if unbroken > IN_MEMORY.bytes:
            raise too_large(text.path, f"{IN_MEMORY.bytes // 2**20:,} MiB in a line")
    return lines
