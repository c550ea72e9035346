"""Which columns identify a sample, and which say whose it is."""

import re
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from noisy_data.importing.cells import TEXT, Cells
from noisy_data.importing.groups import Grouping, has_no_value
from noisy_data.importing.listing import Faults, quoted
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.sheet import Sheet
from noisy_data.schema.names import name_key

FILE_NAMES = ("file", "filename", "file_name", "file name", "path", "filepath", "image", "image_id")
HEADER_NAMES = ("label", "labels", "class", "id", *FILE_NAMES[:4])  # unlikely as a cell's value

THING = r"(patient|subject|sample|record|case|study|participant|person|customer|user|row|image)"
ID_NAME = re.compile(
    rf"|unnamed \d+|(.* )?(id|uuid|guid|mrn|identifier)|id .*|index|idx|{THING} ?(id|no|nr|number)"
)
MAYBE_ID_NAME = re.compile(rf"{THING}|no|nr|key|name|file ?(name)?|path")
PERSON = r"(patient|subject|participant|person)"
NUMBER = r"(id|uuid|guid|identifier|no|nr|number|code|key)"
# The wider group comes first. `site_id` repeats too, but says nothing of what a sample shows.
GROUP_NAMES = (
    re.compile(rf"(.* )?(({PERSON}|pat|pt) ?{NUMBER}|mrn)|{NUMBER} {PERSON}|{PERSON}|pid"),
    re.compile(rf"(customer|user|case|lesion|slide|exam|group) ?{NUMBER}"),
)
WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
SHORTEST_COUNT = 20  # fewer rows may count upwards by chance
FEWEST_PEOPLE = 8  # under a bare `subject` or `patient`; fewer values are categories


def header_names(options: ReadOptions) -> Sequence[str]:
    given = options.label_column
    return [given, *given.split(",")] if given else HEADER_NAMES


def words(name: str) -> str:
    return WORD_BREAK.sub(" ", name).strip().casefold()


def id_columns(sheet: Sheet, options: ReadOptions, free: Collection[int]) -> list[int]:
    """The `free` columns that identify a sample. The one that is to name it comes first."""
    found = [place for place in free if _is_id(sheet, place)]
    if len(found) > 1:
        found.sort(
            key=lambda place: (
                sheet.header[place].casefold() != "id",
                words(sheet.header[place]).partition(" ")[0] in ("", "unnamed"),
                -sheet.cells(place).count_different(),
            )
        )
    if options.id_column is None:
        return found
    chosen = sheet.require(options.id_column, "for --id-column")
    return [chosen, *(place for place in found if place != chosen)]


def row_names(sheet: Sheet, ids: Sequence[int]) -> Cells:
    def by_number(rows: slice) -> pa.Array:
        return pa.array([f"row {row + 1}" for row in range(rows.start, rows.stop)], TEXT)

    return sheet.cells(ids[0]).filled_from(by_number) if ids else Cells.counting(sheet.size)


def _is_id(sheet: Sheet, place: int) -> bool:
    name, cells = words(sheet.header[place]), sheet.cells(place)
    is_first = not any(sheet.header[:place])
    if not name:
        return is_first and any(cells)
    if ID_NAME.fullmatch(name):
        return True
    if MAYBE_ID_NAME.fullmatch(name):
        return 2 * cells.count_different() > sheet.size
    if not is_first or sheet.size < SHORTEST_COUNT:
        return False
    return any(all(cell == str(n) for n, cell in enumerate(cells, start)) for start in (0, 1))


def asked_groups(sheet: Sheet, options: ReadOptions, is_test: bool) -> list[int]:
    """The columns in --group-column. Test data need not have them."""
    if options.group_column is None:
        return []
    return sheet.places([options.group_column], "--group-column", may_lack=is_test)


def people_columns(sheet: Sheet, free: Collection[int]) -> list[int]:
    """The `free` columns whose names say that they tell whose sample it is."""
    names = {place: words(sheet.header[place]) for place in free}
    return [
        place
        for pattern in GROUP_NAMES
        for place, name in names.items()
        if pattern.fullmatch(name)
        and (ID_NAME.fullmatch(name) or sheet.cells(place).count_different() >= FEWEST_PEOPLE)
    ]


def groupings(
    sheet: Sheet, asked: Sequence[int], people: Sequence[int], faults: Faults
) -> list[Grouping]:
    """An empty cell in a column that was `asked` for is a fault."""
    for place in asked:
        text = f"no {quoted(sheet.header[place])} to group it by"
        for row in np.flatnonzero(sheet.cells(place).array(has_no_value, bool)).tolist():
            faults.add(row, text)
    if asked:
        return [Grouping(sheet.named(asked), partial(_joined, sheet, asked), is_asked_for=True)]
    return [Grouping(sheet.named([n]), partial(sheet.cells, n), is_person=True) for n in people]


def _joined(sheet: Sheet, places: Sequence[int]) -> Collection[str]:
    if len(places) == 1:
        return sheet.cells(places[0])
    rows = zip(*map(sheet.cells, places), strict=True)
    return ["\0".join(map(name_key, row)) for row in rows]
