"""A table with a text in each row. No other column reaches a model."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.listing import Listing, Loaded, quoted
from noisy_data.importing.options import TABLE_FLAGS, ReadOptions
from noisy_data.importing.tabular.columns import id_columns, row_names
from noisy_data.importing.tabular.formats import read_sheet
from noisy_data.importing.tabular.sheet import IN_MEMORY, Sheet
from noisy_data.importing.tabular.source import Wanted, find_roles
from noisy_data.importing.tabular.workbooks import ERROR_CELL, describe_error
from noisy_data.schema.input_types import TEXT
from noisy_data.schema.input_types.text import text_fault
from noisy_data.schema.task import Task


def list_texts(path: Path, options: ReadOptions, wanted: Wanted) -> Listing:
    options.allow_only(*TABLE_FLAGS, "text_column", source=f"{path}, a table of texts")
    sheet, column = _read(path, options, options.text_column or "", labelled=True)
    roles = find_roles(sheet, options, wanted, [column], TEXT)
    if column in (*roles.labels.places, roles.site):
        raise InputError(
            f"The column {quoted(sheet.header[column])} cannot be both the text and the "
            f"{'client' if column == roles.site else 'label'}. Check --text-column."
        )
    if others := sorted([*roles.rest, *roles.ids[1:]]):
        log.info("A model sees only the text, and not %s.", sheet.named(others))
    return roles.add_to(_listing(sheet, options, column, roles.ids))


def list_unlabelled_texts(
    path: Path, options: ReadOptions, task: Task, for_backbone: bool
) -> Listing:
    sheet, column = _read(path, options, options.text_column or task.text_column, labelled=False)
    if len(sheet.header) == 1 and sheet.numbers[-1] - sheet.numbers[0] >= sheet.size:
        log.warning("%s has empty rows. They get no prediction, and no number.", path)
    return _listing(sheet, options, column, id_columns(sheet, options, sheet.others(column)))


def _read(path: Path, options: ReadOptions, name: str, *, labelled: bool) -> tuple[Sheet, int]:
    # Under csv's own limit, one long text would stop the whole file instead of being named.
    before = csv.field_size_limit(IN_MEMORY.bytes)
    try:
        sheet = read_sheet(path, options, [name], may_be_one_column=not labelled)
    finally:
        csv.field_size_limit(before)
    return sheet, sheet.require(name, "for --text-column")


def _listing(sheet: Sheet, options: ReadOptions, column: int, ids: Sequence[int]) -> Listing:
    faults, texts = sheet.faults(options.skip_bad), list(sheet.cells(column))

    def load() -> Loaded:
        for row, text in enumerate(texts):
            if ERROR_CELL.fullmatch(text):
                faults.add(row, f"the text is {describe_error(text)}")
            elif fault := text_fault(text):
                faults.add(row, f"the text {fault}")
        return Loaded(np.array(texts, dtype=object)[faults.settle()])

    return Listing(row_names(sheet, ids), faults, load)
