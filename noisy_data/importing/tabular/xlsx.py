"""The rows of an xlsx file, as the text that a CSV file would hold."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from noisy_data.importing.tabular.rows import TOP_ROWS
from noisy_data.importing.tabular.workbooks import (
    MAX_UNPACKED_BYTES,
    UNCOMPUTED,
    IsHeader,
    cell_text,
    choose_sheet,
)
from noisy_data.input_files import reading_zip

PADDED = re.compile(r"00+")


@contextmanager
def xlsx_rows(path: Path, sheet: str | None, is_header: IsHeader) -> Iterator[Iterator[list[str]]]:
    import openpyxl

    with (
        reading_zip(path, "an xlsx file", MAX_UNPACKED_BYTES),
        warnings.catch_warnings(action="ignore"),  # of styles and extensions, which we don't read
        ExitStack() as files,
    ):

        @cache
        def pages(computed: bool) -> dict[str, Any]:
            file = files.enter_context(path.open("rb"))
            book = openpyxl.load_workbook(file, True, data_only=computed, keep_links=False)
            found: dict[str, Any] = {page.title: page for page in book.worksheets}
            for page in found.values():
                page.reset_dimensions()  # some programs declare wrong ones
            return found

        def top_rows() -> dict[str, list[list[str]]]:
            return {
                title: [list(map(_text, row)) for row in islice(page.rows, TOP_ROWS)]
                for title, page in pages(True).items()
                if page.sheet_state == "visible"
            }

        title = choose_sheet(path, pages(True), sheet, top_rows, is_header)
        yield _rows(pages(True)[title], lambda: pages(False)[title])


def _rows(page: Any, with_formulas: Callable[[], Any]) -> Iterator[list[str]]:
    from openpyxl.cell.read_only import EMPTY_CELL

    # Only a second reading, which is slow, tells an uncomputed formula from an empty cell.
    second: Iterator[tuple[int, Any]] | None = None
    for number, row in enumerate(page.rows):
        cells = list(map(_text, row))
        blanks = [
            place
            for place, cell in enumerate(row)
            if cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"
        ]
        if blanks:
            second = second or enumerate(with_formulas().rows)
            written = next(same for at, same in second if at == number)
            for place in blanks:
                cells[place] = UNCOMPUTED if written[place].data_type == "f" else ""
        yield cells


def _text(cell: Any) -> str:
    if type(cell.value) is int and PADDED.fullmatch(cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return cell_text(cell.value)
