"""A table's cells as a shard's values: which columns are numbers, and what each cell is worth."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import islice

import numpy as np

from fedsift_base.errors import raise_all
from fedsift_base.events import Advanced, emit, log
from noisy_data.importing.cells import BLOCK_ROWS, MOST_COUNTED, Cells, as_text
from noisy_data.importing.listing import MOST_NAMED, Faults, Loaded, quoted, some
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.numbers import Readings, readings
from noisy_data.importing.tabular.sheet import Sheet
from noisy_data.importing.tabular.values import ValueStore
from noisy_data.importing.tabular.workbooks import ERROR_CELL, describe_error
from noisy_data.schema.columns import CATEGORY, NUMBER
from noisy_data.schema.input_types.table import measured_column
from noisy_data.schema.names import name_key
from noisy_data.schema.task import Ints
from noisy_data.vocabulary import distinct_names

LARGEST = 1e100  # its square still fits a float
MAX_CATEGORIES = 1000
FEW_CATEGORIES = 7  # so many are believable in a table of any length
LONGEST_CATEGORY = 80
NO_VALUE_ERROR = "#N/A"
TEXT_ADVICE = "If a column holds categories, name it with --categorical; --ignore leaves it out."


def read_features(
    sheet: Sheet, kinds: Mapping[int, str | None], options: ReadOptions, faults: Faults
) -> Loaded:
    """Read the columns in `kinds`. Where the kind is None, the cells decide."""
    store = ValueStore(sheet.size, len(kinds), options.near)
    numeric: dict[int, _Numbers] = {}
    problems = []
    for slot, (place, kind) in enumerate(kinds.items()):
        if sheet.size > BLOCK_ROWS:
            text = f"Read {slot:,} of {len(kinds):,} columns"
            emit(Advanced(text=text, done=slot, total=len(kinds)))
        name, cells = sheet.header[place], sheet.cells(place)
        numbers = _Numbers(name, cells, store, slot)
        if kind != CATEGORY and numbers.read(must_be=kind == NUMBER):
            numbers.report(faults, "" if kind else TEXT_ADVICE)
            numeric[place] = numbers
            continue
        counts = cells.counts()
        if problem := _unlike_categories(name, counts, asked_for=kind is not None):
            problems.append(f"{sheet.path}: {problem}")
        errors = filter(ERROR_CELL.fullmatch, counts.keys() - {NO_VALUE_ERROR})
        faults.add_cells(cells, {cell: _fault(name, cell) for cell in errors})
    shown, given = set().union(*(each.marks for each in numeric.values())), options.decimal
    for numbers in numeric.values():
        problems += numbers.resolve(sheet, {given} if given else numbers.marks or shown)
    raise_all(problems)

    good = faults.settle()
    categories = {
        place: _store_categories(sheet.cells(place), good, store, slot)
        for slot, place in enumerate(kinds)
        if place not in numeric
    }
    values = store.take(good)
    columns = (
        measured_column(sheet.header[place], values, slot, categories.get(place))
        for slot, place in enumerate(kinds)
    )
    if sheet.size > BLOCK_ROWS:
        emit(Advanced(text=f"Read {len(kinds):,} columns", done=len(kinds), total=len(kinds)))
    return Loaded(values, tuple(columns))


def _store_categories(cells: Cells, good: Ints, store: ValueStore, slot: int) -> tuple[str, ...]:
    counts = cells.take(good).counts()
    del counts[NO_VALUE_ERROR]
    categories = distinct_names(counts)
    positions = {name_key(name): position for position, name in enumerate(categories)}
    for rows, values in cells.each(lambda cell: positions.get(name_key(cell), np.nan), float):
        store.write(slot, rows, values)
    return categories


class _Numbers:
    """Stores one column as numbers, and remembers what was not plain."""

    def __init__(self, name: str, cells: Cells, store: ValueStore, slot: int) -> None:
        self._name, self._cells, self._store, self._slot = name, cells, store, slot
        self.marks: set[str] = set()
        self._has_bad = self._has_ambiguous_comma = False
        self._first_ambiguous: int | None = None

    def read(self, must_be: bool) -> bool:
        """Return whether the column is one of numbers, which is so if most cells are."""
        lead, texts = 0, set[str]()
        for rows, block in self._cells.stored_blocks():
            found = Readings.of(block)
            values, is_text = found.under("."), ~found.fits.any(0)
            self._store.write(self._slot, rows, values)
            self.marks |= found.marks
            self._has_bad |= bool(is_text.any() or (abs(values) > LARGEST).any())
            counts = Counter(block.filter(is_text).to_pylist())
            lead += int(np.count_nonzero(~np.isnan(values)))
            lead -= sum(count for cell, count in counts.items() if not ERROR_CELL.fullmatch(cell))
            if len(unclear := np.flatnonzero(found.is_ambiguous)):
                if self._first_ambiguous is None:
                    self._first_ambiguous = rows.start + int(unclear[0])
                # By a point, 1,234 is the greater reading.
                self._has_ambiguous_comma |= bool(np.greater(*abs(found.values[:, unclear])).any())
            texts.update(islice(counts, MOST_COUNTED + 1 - len(texts)))
            if len(texts) > MOST_COUNTED and lead < 0 and not must_be:
                break  # it is refused either way
        return must_be or bool(lead >= 0)

    def report(self, faults: Faults, advice: str) -> None:
        for rows, block in self._cells.stored_blocks() if self._has_bad else ():
            found = Readings.of(block)
            is_text = np.asarray(~found.fits.any(0))
            bad = np.flatnonzero(is_text | (abs(found.under(".")) > LARGEST))
            named = bad[:MOST_NAMED]
            for row, cell in zip(named, as_text(block.take(named)).to_pylist(), strict=True):
                is_word = is_text[row] and not ERROR_CELL.fullmatch(cell)
                faults.add(rows.start + int(row), _fault(self._name, cell), advice * bool(is_word))
            faults.add_unnamed(rows.start + bad)
        if advice and _are_serial_numbers(self._cells):
            log.warning(
                "The column %s looks like an id. If it is one, pass --id-column or --ignore.",
                quoted(self._name),
            )

    def resolve(self, sheet: Sheet, marks: Collection[str]) -> list[str]:
        """Give cells such as 1,234 their value, or return why that cannot be done."""
        if (row := self._first_ambiguous) is None:
            return []
        if not marks and sheet.separator != ";" and not self._has_ambiguous_comma:
            marks = {"."}
        if len(marks) != 1:
            cell = self._cells[row]
            by_point, by_comma = readings(cell)
            return [
                f"{sheet.path}, {sheet.where(row)}: {quoted(cell)} under {quoted(self._name)} "
                f"may be {by_point:g} or {by_comma:g}. Pass --decimal . or --decimal , to "
                "say which is the decimal mark."
            ]
        for rows, block in self._cells.stored_blocks() if "," in marks else ():
            self._store.write(self._slot, rows, Readings.of(block).under(","))
        return []


def _fault(name: str, cell: str) -> str:
    if ERROR_CELL.fullmatch(cell):
        return f"{quoted(name)} holds {describe_error(cell)}"
    problem = "not a number" if readings(cell) == (None, None) else "too large"
    return f"{quoted(cell)} under {quoted(name)} is {problem}"


def _are_serial_numbers(cells: Cells) -> bool:
    width = len(cells[0])
    alike = width >= 6 and all(len(cell) == width and cell.isdigit() for cell in cells)
    return alike and cells.count_different() == len(cells) > FEW_CATEGORIES


def _unlike_categories(name: str, counts: Counter[str], asked_for: bool) -> str | None:
    """Names, notes and dates teach a model nothing, and must not leave the client as categories."""
    names, filled = distinct_names(counts), counts.total() - counts[""]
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
