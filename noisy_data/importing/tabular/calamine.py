"""The rows of an xls or ods file, as the text that a CSV file would hold."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from noisy_data.importing.tabular.rows import TOP_ROWS
from noisy_data.importing.tabular.sheet import IN_MEMORY
from noisy_data.importing.tabular.workbooks import (
    MAX_UNPACKED_BYTES,
    IsHeader,
    cell_text,
    choose_sheet,
)
from noisy_data.input_files import reading, reading_zip

ODS_CELLS = "content.xml"
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@contextmanager
def xls_rows(path: Path, sheet: str | None, is_header: IsHeader) -> Iterator[Iterator[list[str]]]:
    with reading(f"{path} as an xls file", "Save it as CSV or xlsx, without a password."):
        yield _rows(path, sheet, is_header)


@contextmanager
def ods_rows(path: Path, sheet: str | None, is_header: IsHeader) -> Iterator[Iterator[list[str]]]:
    with reading_zip(path, "an ods file", MAX_UNPACKED_BYTES):
        _check_extent(path)
        yield _rows(path, sheet, is_header)


def _rows(path: Path, sheet: str | None, is_header: IsHeader) -> Iterator[list[str]]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    def rows(title: str, most: int | None = None) -> Iterator[list[str]]:
        values = book.get_sheet_by_name(title).to_python(skip_empty_area=False, nrows=most)
        return (list(map(_text, row)) for row in values)

    def top_rows() -> dict[str, list[list[str]]]:
        shown = (page for page in book.sheets_metadata if page.visible == SheetVisibleEnum.Visible)
        return {page.name: list(rows(page.name, TOP_ROWS)) for page in shown}

    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    return rows(choose_sheet(path, book.sheet_names, sheet, top_rows, is_header))


def _text(value: object) -> str:
    """These formats store 3 as 3.0."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e16
    return f"{value:.0f}" if is_whole else cell_text(value)


def _check_extent(path: Path) -> None:
    """A few bytes can repeat a cell a billion times, and calamine would make room for them all."""
    row = column = height = width = cells = 0
    with zipfile.ZipFile(path) as parts, parts.open(ODS_CELLS) as content:
        is_filled = False
        for _, element in ElementTree.iterparse(content):
            if element.tag in (f"{TABLE}table-cell", f"{TABLE}covered-table-cell"):
                column += int(element.get(f"{TABLE}number-columns-repeated", 1))
                if len(element) or any("value" in name for name in element.attrib):
                    width, is_filled = max(width, column), True
            elif element.tag == f"{TABLE}table-row":
                row += int(element.get(f"{TABLE}number-rows-repeated", 1))
                height, column, is_filled = row if is_filled else height, 0, False
                IN_MEMORY.check(path, rows=height, cells=cells + height * width)
                element.clear()
            elif element.tag == f"{TABLE}table":
                cells += height * width
                row = height = width = 0
