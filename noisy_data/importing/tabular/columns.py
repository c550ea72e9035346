"""Which column holds the label, and which ones identify a sample."""

import re
from collections.abc import Collection, Sequence

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.listing import quoted
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.sheet import Sheet

LABEL_NAMES = (("label", "labels"), ("class", "class_name", "target", "diagnosis", "outcome"))
FILE_NAMES = ("file", "filename", "file_name", "file name", "path", "filepath", "image", "image_id")
HEADER_NAMES = ("label", "labels", "class", "id", *FILE_NAMES[:4])  # unlikely as a cell's value

THING = r"(patient|subject|sample|record|case|study|participant|person|customer|user|row|image)"
ID_NAME = re.compile(
    rf"|unnamed \d+|(.* )?(id|uuid|guid|mrn|identifier)|id .*|index|idx|{THING} ?(id|no|nr|number)"
)
MAYBE_ID_NAME = re.compile(rf"{THING}|no|nr|key|name|file ?(name)?|path")
OTHER_LABEL_NAME = re.compile(r"(true|clean|correct|gold|noisy|original) ?(label|class)")
WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
SHORTEST_COUNT = 20  # fewer rows may count upwards by chance


def header_names(options: ReadOptions) -> Sequence[str]:
    return [options.label_column] if options.label_column else HEADER_NAMES


def label_column(sheet: Sheet, options: ReadOptions, fallback: int | None = None) -> int:
    if options.label_column is not None:
        return sheet.require(options.label_column, "for --label-column")
    by_letter = () if sheet.find("x") is not None else ("y",)  # beside x it is a coordinate
    for names in (*LABEL_NAMES, by_letter):
        found = [place for name in names if (place := sheet.find(name)) is not None]
        if found:
            fallback = found[0] if len(found) == 1 else None
            break
    if fallback is None:
        raise InputError(
            f"Which column of {sheet.path} is the label? Name it with --label-column. "
            f"{sheet.offer()} The table needs a row of names above its values."
        )
    log.info("The label is the column %s.", quoted(sheet.header[fallback]))
    return fallback


def id_columns(sheet: Sheet, options: ReadOptions, free: Collection[int]) -> list[int]:
    """The `free` columns that identify a sample. The one that is to name it comes first."""
    found = [place for place in free if _is_id(sheet, place)]
    found.sort(
        key=lambda place: (
            sheet.header[place].casefold() != "id",
            _words(sheet.header[place]).partition(" ")[0] in ("", "unnamed"),
            -len(set(sheet.cells(place))),
        )
    )
    if options.id_column is None:
        return found
    chosen = sheet.require(options.id_column, "for --id-column")
    return [chosen, *(place for place in found if place != chosen)]


def is_label_name(name: str) -> bool:
    return bool(OTHER_LABEL_NAME.fullmatch(_words(name)))


def _words(name: str) -> str:
    return WORD_BREAK.sub(" ", name).strip().casefold()


def _is_id(sheet: Sheet, place: int) -> bool:
    name = _words(sheet.header[place])
    is_first = not any(sheet.header[:place])
    if not name:
        return is_first and any(sheet.cells(place))
    if ID_NAME.fullmatch(name):
        return True
    if MAYBE_ID_NAME.fullmatch(name):
        return 2 * len(set(sheet.cells(place))) > len(sheet.rows)
    if not is_first or len(sheet.rows) < SHORTEST_COUNT:
        return False
    cells = sheet.cells(place)
    return any(cells == [str(n + start) for n in range(len(cells))] for start in (0, 1))
