"""The rows of an xlsx file, as the text that a CSV file would hold."""

import datetime
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.listing import quoted, some
from noisy_data.importing.tabular.numbers import AMBIGUOUS
from noisy_data.input_files import reading_zip
from noisy_data.schema.names import name_key

MAX_UNPACKED_BYTES = 256 * 2**20
UNCOMPUTED = "#FORMULA!"  # stands for a formula whose result was never saved
ERROR_CELL = re.compile(r"#(N/A|NAME\?|(DIV/0|REF|VALUE|NUM|NULL|SPILL|CALC|FORMULA)!)")
PADDED = re.compile(r"00+")
TOP_ROWS = 50


def describe_error(cell: str) -> str:
    if cell == UNCOMPUTED:
        return "a formula without a saved result (open the file in a spreadsheet and save it)"
    return f"the spreadsheet error {cell}"


@contextmanager
def workbook_rows(
    path: Path, sheet: str | None, is_header: Callable[[list[str]], bool]
) -> Iterator[Iterator[list[str]]]:
    """Yield a sheet's rows, the empty ones too."""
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

        title = _choose(path, pages(True), sheet, is_header)
        yield _rows(pages(True)[title], lambda: pages(False)[title])


def _choose(
    path: Path, pages: dict[str, Any], wanted: str | None, is_header: Callable[[list[str]], bool]
) -> str:
    if wanted is not None:
        for title in pages:
            if name_key(title) == name_key(wanted):
                return title
        raise InputError(f"{path} has no sheet {quoted(wanted)}. It has {some(list(pages), 20)}.")
    tops = {
        title: [list(map(_text, row)) for row in islice(page.rows, TOP_ROWS)]
        for title, page in pages.items()
        if page.sheet_state == "visible"
    }
    filled = [title for title, rows in tops.items() if any(map(any, rows))]
    if len(filled) < 2:
        return (filled or list(pages))[0]
    likely = [title for title in filled if any(map(is_header, tops[title]))]
    if len(likely) != 1:
        raise InputError(
            f"{path} has several sheets: {some(filled, 20)}. Name one with --sheet, or save it "
            "as a file of its own."
        )
    log.info("Reading the sheet %s of %s.", quoted(likely[0]), path)
    return likely[0]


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
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int) and PADDED.fullmatch(cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float) and AMBIGUOUS.fullmatch(str(value)):
        return f"{value}0"  # a stored 1.234 is never a thousand
    return str(value)
