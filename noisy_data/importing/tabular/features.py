"""A table's cells as a shard's values: which columns are numbers, and what each cell is worth."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fedsift_base.errors import raise_all
from fedsift_base.events import log
from noisy_data.importing.listing import Faults, Loaded, quoted, some
from noisy_data.importing.tabular.numbers import marks_shown, readings
from noisy_data.importing.tabular.sheet import Sheet
from noisy_data.importing.tabular.xlsx import ERROR_CELL, describe_error
from noisy_data.schema.columns import CATEGORY, NUMBER, Values, describe_column
from noisy_data.vocabulary import distinct_names, positions_in

LARGEST = 1e100  # its square still fits a float
MAX_CATEGORIES = 1000
FEW_CATEGORIES = 7  # so many are believable in a table of any length
LONGEST_CATEGORY = 80
NO_VALUE_ERROR = "#N/A"
TEXT_ADVICE = "If a column holds categories, name it with --categorical; --ignore leaves it out."


def read_features(
    sheet: Sheet, kinds: Mapping[int, str | None], decimal: str | None, faults: Faults
) -> Loaded:
    """Read the columns in `kinds`. Where the kind is None, the cells decide."""
    values = np.full((len(sheet.rows), len(kinds)), np.nan, order="F")
    numeric: dict[int, _Numbers] = {}
    problems = []
    for slot, (place, kind) in enumerate(kinds.items()):
        name, cells = sheet.header[place], sheet.cells(place)
        numbers = None if kind == CATEGORY else _Numbers(name, cells, values[:, slot])
        if numbers is not None and (kind == NUMBER or numbers.are_most):
            numbers.report(cells, faults, "" if kind else TEXT_ADVICE)
            numeric[place] = numbers
            continue
        if problem := _unlike_categories(name, cells, asked_for=kind is not None):
            problems.append(f"{sheet.path}: {problem}")
        errors = {cell for cell in set(cells) - {NO_VALUE_ERROR} if ERROR_CELL.fullmatch(cell)}
        _report(name, cells, errors, faults, "")
    shown = set().union(*(numbers.marks for numbers in numeric.values()))
    for place, numbers in numeric.items():
        problems += numbers.resolve(sheet, place, {decimal} if decimal else numbers.marks or shown)
    raise_all(problems)

    good = faults.settle()
    values, columns = values[good], []
    for slot, place in enumerate(kinds):
        categories = None
        if place not in numeric:
            cells = sheet.cells(place)
            cells = ["" if cells[row] == NO_VALUE_ERROR else cells[row] for row in good]
            categories = distinct_names(cells)
            positions = positions_in(categories, cells)
            values[:, slot] = np.where(positions < 0, np.nan, positions)
        columns.append(describe_column(sheet.header[place], values[:, slot], categories))
    return Loaded(values, tuple(columns))


class _Numbers:
    """Fills `values` with one column read as numbers, and remembers what was not plain."""

    def __init__(self, name: str, cells: Sequence[str], values: Values) -> None:
        self._name, self._values = name, values
        counts = Counter(cells)
        read = {cell: readings(cell) for cell in counts}
        self.marks = marks_shown(read.values())
        self._ambiguous: dict[str, tuple[float, float]] = {}
        self._bad: set[str] = set()
        worth, lead = dict.fromkeys(counts, math.nan), 0
        for cell, (by_point, by_comma) in read.items():
            value = by_comma if by_point is None else by_point
            if value is None:
                self._bad.add(cell)
                lead -= 0 if ERROR_CELL.fullmatch(cell) else counts[cell]
            elif not math.isnan(value):
                lead += counts[cell]
                if abs(value) > LARGEST:
                    self._bad.add(cell)
                elif by_comma is not None and by_comma != value:
                    self._ambiguous[cell] = value, by_comma
                worth[cell] = value
        self.are_most = lead >= 0
        values[:] = [worth[cell] for cell in cells]

    def report(self, cells: Sequence[str], faults: Faults, advice: str) -> None:
        _report(self._name, cells, self._bad, faults, advice)
        if advice and _are_serial_numbers(cells):
            log.warning(
                "The column %s looks like an id. If it is one, pass --id-column or --ignore.",
                quoted(self._name),
            )

    def resolve(self, sheet: Sheet, place: int, marks: Collection[str]) -> list[str]:
        """Give cells such as 1,234 their value, or return why that cannot be done."""
        if not self._ambiguous:
            return []
        if not marks and sheet.separator != ";" and not any("," in c for c in self._ambiguous):
            marks = {"."}
        for row, cell in enumerate(sheet.cells(place)):
            if cell not in self._ambiguous:
                continue
            by_point, by_comma = self._ambiguous[cell]
            if len(marks) != 1:
                return [
                    f"{sheet.path}, {sheet.where(row)}: {quoted(cell)} under {quoted(self._name)} "
                    f"may be {by_point:g} or {by_comma:g}. Pass --decimal . or --decimal , to "
                    "say which is the decimal mark."
                ]
            self._values[row] = by_point if "." in marks else by_comma
        return []


def _report(name: str, cells: Sequence[str], bad: set[str], faults: Faults, advice: str) -> None:
    for row, cell in enumerate(cells if bad else ()):
        if cell not in bad:
            continue
        if ERROR_CELL.fullmatch(cell):
            faults.add(row, f"{quoted(name)} holds {describe_error(cell)}")
        elif readings(cell) == (None, None):
            faults.add(row, f"{quoted(cell)} under {quoted(name)} is not a number", advice)
        else:
            faults.add(row, f"{quoted(cell)} under {quoted(name)} is too large")


def _are_serial_numbers(cells: Sequence[str]) -> bool:
    width = len(cells[0])
    alike = width >= 6 and all(len(cell) == width and cell.isdigit() for cell in cells)
    return alike and len(set(cells)) == len(cells) > FEW_CATEGORIES


def _unlike_categories(name: str, cells: Sequence[str], asked_for: bool) -> str | None:
    """Names, notes and dates teach a model nothing, and must not leave the client as categories."""
    names, filled = distinct_names(cells), sum(map(bool, cells))
    found = f"the column {quoted(name)} has {len(names):,} different texts in {filled:,} cells"
    has_sentences = sum(own.count(" ") for own in names) >= 2 * len(names)
    is_prose = has_sentences or any(len(own) > LONGEST_CATEGORY for own in names)
    hint = f" To train on its text, pass --text-column {quoted(name)}." if is_prose else ""
    if len(names) > MAX_CATEGORIES:
        limit = f"over the limit of {MAX_CATEGORIES:,} categories"
        return f"{found}, {limit}. Pass it to --ignore.{hint}"
    is_varied = len(names) > max(FEW_CATEGORIES, filled / 2)
    if asked_for or not (is_varied or any(len(own) > LONGEST_CATEGORY for own in names)):
        return None
    return (
        f"{found} ({some(names, 2)}), so it looks like ids, dates or free text. Pass it to "
        f"--ignore or --id-column, or to --categorical if it does hold categories.{hint}"
    )
