"""Where a table has its labels: in one column, in one for each annotator, or one for each class."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.cells import Cells
from noisy_data.importing.labels import FAULT, FEW_CLASSES, majority, several
from noisy_data.importing.listing import Faults, quoted
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.columns import words
from noisy_data.importing.tabular.numbers import readings
from noisy_data.importing.tabular.sheet import NAME_THEM, Sheet
from noisy_data.schema.input_types import IMAGES, TABLE, TEXT
from noisy_data.schema.names import name_key

LABEL_NAMES = (("label", "labels"), ("class", "class_name", "target", "diagnosis", "outcome"))
OTHER_LABEL_NAME = re.compile(r"(true|clean|correct|gold|noisy|original) ?(label|class)")
WHO = r"(annotator|rater|reader|labell?er|coder|grader|reviewer|observer|expert|judge|worker|vote)"
ANNOTATOR_NAME = re.compile(rf"(label )?{WHO}( ?\d+| [a-z])( label)?")
NAMED_ANNOTATOR = re.compile(rf"{WHO} (?!(id|name|notes?|comments?)$)\w+")
PREFIXED = re.compile(r"(?:label|class)(?:[ _.:=-]+|(?=\d))(.+)", re.IGNORECASE)
MARKS = {"": 0, "0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "x": 1}
TOTAL = re.compile(
    r"(grand |sub ?)?(totale?s?|totaal|totalt|sum|summe|somme|suma|gesamt(summe|ergebnis)?"
    r"|\u0438\u0442\u043e\u0433\u043e|[\u5408\u603b\u7e3d][\u8a08\u8ba1])( \w+){0,3}"
)
STATISTICS = ("mean", "average", "median", "all")  # in a short table, as likely a rare class
COUNTS = ("id", "index", "unnamed: 0")
MOSTLY = 0.8
ROWS_COMPARED, COLUMNS_COMPARED = 10_000, 50
FOOTER_ROWS = 5


@dataclass(frozen=True)
class Labels:
    cells: Cells
    places: Sequence[int]


def find_labels(sheet: Sheet, options: ReadOptions, free: Sequence[int], kind: str) -> Labels:
    """Go by the flag, or by a usual name, or else by what the `free` columns hold."""
    if options.label_column is not None:
        places = sheet.places([options.label_column], "--label-column")
        if len(places) > 1:
            return _combined(sheet, places)
        if not options.header:
            _check_header(sheet, places[0])
        return Labels(sheet.cells(places[0]), places)
    usual = ([n for name in names if (n := sheet.find(name)) is not None] for names in LABEL_NAMES)
    if found := list(dict.fromkeys([*sheet.answers, *next(filter(None, usual), [])])):
        return _single(sheet, found)
    named = [n for n in free if sheet.header[n] and sheet.header[n].casefold() not in COUNTS]
    for pattern in (ANNOTATOR_NAME, NAMED_ANNOTATOR):
        if len(places := [n for n in named if pattern.fullmatch(words(sheet.header[n]))]) > 1:
            return _combined(sheet, places)
    if sheet.find("x") is None and (y := sheet.find("y")) is not None:  # beside x, a coordinate
        found = [y]
        if not options.header:
            _check_header(sheet, y)
    prefixed = [place for place in named if PREFIXED.fullmatch(sheet.header[place])]
    marked = [n for n in (prefixed if kind == TABLE else named) if _is_marks(sheet.cells(n))]
    rivals = [n for n in named if kind != TABLE and n not in marked and _may_label(sheet.cells(n))]
    if len(marked) > 1 and not rivals:
        if _is_one_hot(sheet, marked) and (kind != TABLE or not found):
            return _by_class(sheet, marked)
        if not found:
            raise _marks_unclear(sheet, marked)
    if not found and len(prefixed) > 1 and all(sheet.header[n][-1].isdigit() for n in prefixed):
        return _combined(sheet, prefixed)
    is_label_table = kind == IMAGES or (kind == TEXT and bool(sheet.idle))
    return _single(sheet, found or (named if is_label_table else []))


def is_label_name(name: str) -> bool:
    return any(pattern.fullmatch(words(name)) for pattern in (OTHER_LABEL_NAME, ANNOTATOR_NAME))


def _single(sheet: Sheet, places: Sequence[int]) -> Labels:
    if len(places) != 1:
        raise InputError(
            f"Which column of {sheet.path} is the label? Name it with --label-column, or name one "
            f"for each annotator or class, with commas between them. {sheet.offer()}"
        )
    log.info("The label is the column %s.", sheet.named(places))
    return Labels(sheet.cells(places[0]), places)


def _combined(sheet: Sheet, places: Sequence[int]) -> Labels:
    names = [words(sheet.header[place]) for place in places]
    are_people = all(ANNOTATOR_NAME.fullmatch(n) or NAMED_ANNOTATOR.fullmatch(n) for n in names)
    if not are_people and all(_is_marks(sheet.cells(place)) for place in places):
        if not _is_one_hot(sheet, places):
            raise _marks_unclear(sheet, places)
        return _by_class(sheet, places)
    log.info("The label is the one with most votes in %s.", sheet.named(places))
    votes = zip(*map(sheet.cells, places), strict=True)
    return Labels(Cells.of(list(map(lru_cache(2**16)(majority), votes))), places)


def _is_marks(cells: Cells) -> bool:
    """A stray cell is a fault of its row, and does not take its class away."""
    counts = cells.counts()
    stray = sum(count for cell, count in counts.items() if _mark(cell) is None)
    return stray <= (1 - MOSTLY) * (counts.total() - counts[""])


def _may_label(cells: Cells) -> bool:
    """Notes are mostly empty, and measurements have many values."""
    counts = cells.counts()
    is_measured = len(counts) > FEW_CLASSES and all(readings(n) != (None, None) for n in counts)
    return 2 * counts[""] < len(cells) and not is_measured


def _mark(cell: str) -> int | None:
    value = MARKS.get(name_key(cell), readings(cell)[0])
    return int(value) if value in (0, 1) else None


def _is_one_hot(sheet: Sheet, places: Sequence[int]) -> bool:
    """A few rows may have no class or several. They are then named as faults."""
    marks = sum(sheet.cells(n).array(lambda cell: _mark(cell) == 1, np.int16) for n in places)
    return bool(np.mean(marks == 1) >= MOSTLY)


def _by_class(sheet: Sheet, places: Sequence[int]) -> Labels:
    log.info("The label is the marked one of the columns %s.", sheet.named(places))
    names = [sheet.header[place] for place in places]
    if all(found := [PREFIXED.fullmatch(name) for name in names]):
        names = [match[1] for match in found if match]

    @lru_cache(2**16)
    def label(row: tuple[str, ...]) -> str:
        if stray := [cell for cell in row if _mark(cell) is None]:
            return f"{FAULT}{quoted(stray[0])} is neither 0 nor 1"
        return several([name for name, cell in zip(names, row, strict=True) if _mark(cell)])

    return Labels(Cells.of(list(map(label, zip(*map(sheet.cells, places), strict=True)))), places)


def _marks_unclear(sheet: Sheet, places: Sequence[int]) -> InputError:
    return InputError(
        f"In {sheet.path}, many rows mark none or several of {sheet.named(places)}. If these are "
        "classes, a sample has several labels, and a model learns only one: name one column with "
        "--label-column, or only those that exclude each other. If they are annotators' votes, "
        "call them annotator_1, annotator_2 and so on."
    )


def _check_header(sheet: Sheet, label: int) -> None:
    """A flag may name a cell of the first row, which would then be lost as the header."""
    name, count = sheet.header[label], len(sheet.header)
    top = np.arange(min(sheet.size, ROWS_COMPARED))

    def is_value(place: int) -> bool:
        own, cells = name_key(sheet.header[place]), sheet.cells(place).take(top)
        return readings(own) != (None, None) or own in map(name_key, cells.counts())

    others = [place for place in sheet.others(label) if sheet.header[place]][:COLUMNS_COMPARED]
    if count > 2 and any(sheet.header == tuple(map(str, range(n, n + count))) for n in (0, 1)):
        log.warning("The first row of %s counts its columns, and is read as names.", sheet.path)
    elif is_value(label) and 2 * sum(map(is_value, others)) >= max(len(others), 1):
        raise InputError(
            f"The first row of {sheet.path} looks like a sample, and {quoted(name)} like one of "
            f"its values. {NAME_THEM} If that row is the header, pass it as --column-names."
        )


def check_footer(sheet: Sheet, labels: Labels, faults: Faults, classes: Sequence[str]) -> None:
    """Add a fault for a row of totals. A word such as Total is a class if other rows have it."""
    last = np.arange(max(sheet.size - FOOTER_ROWS, 0), sheet.size)
    first = next(place for place, name in enumerate(sheet.header) if name)
    known = set(map(name_key, classes))
    for cells in (labels.cells, *([] if first in labels.places else [sheet.cells(first)])):
        for row, cell in zip(last.tolist(), cells.take(last), strict=True):
            is_statistic = words(cell) in STATISTICS and sheet.size > FEW_CLASSES
            is_total = (is_statistic or TOTAL.fullmatch(words(cell))) and name_key(
                cell
            ) not in known
            is_bare = cells is labels.cells or " " not in words(cell).removeprefix("grand ")
            if is_total and is_bare and row not in faults and cells.counts()[cell] <= 1:
                faults.add(row, f"{quoted(cell)} marks a row of totals, and not a sample")
