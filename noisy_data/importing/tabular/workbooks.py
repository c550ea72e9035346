"""What spreadsheets of every format share: their sheets, their errors and their typed cells."""

import datetime
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.listing import quoted, some
from noisy_data.importing.tabular.numbers import AMBIGUOUS
from noisy_data.schema.names import name_key

MAX_UNPACKED_BYTES = 256 * 2**20
UNCOMPUTED = "#FORMULA!"  # stands for a formula whose result was never saved
ERROR_CELL = re.compile(r"#(N/A|NAME\?|(DIV/0|REF|VALUE|NUM|NULL|SPILL|CALC|FORMULA)!)")

IsHeader = Callable[[Sequence[str]], bool]


def describe_error(cell: str) -> str:
    if cell == UNCOMPUTED:
        return "a formula without a saved result (open the file in a spreadsheet and save it)"
    return f"the spreadsheet error {cell}"


def choose_sheet(
    path: Path,
    titles: Collection[str],
    wanted: str | None,
    top_rows: Callable[[], Mapping[str, list[list[str]]]],
    is_header: IsHeader,
) -> str:
    """`top_rows` gives those of each visible sheet."""
    if wanted is not None:
        for title in titles:
            if name_key(title) == name_key(wanted):
                return title
        raise InputError(f"{path} has no sheet {quoted(wanted)}. It has {some(list(titles), 20)}.")
    tops = top_rows()
    filled = [title for title, rows in tops.items() if any(map(any, rows))]
    if len(filled) < 2:
        return (filled or list(titles))[0]
    likely = [title for title in filled if any(map(is_header, tops[title]))]
    if len(likely) != 1:
        raise InputError(
            f"{path} has several sheets: {some(filled, 20)}. Name one with --sheet, or save it "
            "as a file of its own."
        )
    log.info("Reading the sheet %s of %s.", quoted(likely[0]), path)
    return likely[0]


def cell_text(value: object) -> str:
    """As a CSV file would hold it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float) and AMBIGUOUS.fullmatch(str(value)):
        return f"{value}0"  # a stored 1.234 is never a thousand
    return str(value)
