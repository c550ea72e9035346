"""A table with a text in each row. No other column reaches a model."""

import csv
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.listing import Listing, Loaded, quoted, some
from noisy_data.importing.options import TABLE_FLAGS, ReadOptions
from noisy_data.importing.tabular.columns import id_columns, label_column
from noisy_data.importing.tabular.sheet import MAX_BYTES, Sheet, read_sheet
from noisy_data.importing.tabular.source import named_columns, row_names, with_labels
from noisy_data.importing.tabular.xlsx import ERROR_CELL, describe_error
from noisy_data.schema.input_types.text import text_fault
from noisy_data.schema.task import Task


def list_texts(path: Path, options: ReadOptions, group: str | None, is_test: bool) -> Listing:
    options.allow_only(*TABLE_FLAGS, "text_column", "ignore", source=f"{path}, a table of texts")
    sheet, column = _read(path, options, options.text_column or "", labelled=True)
    label = label_column(sheet, options)
    client = None if group is None else sheet.require(group, "for --partition")
    if column in (label, client):
        raise InputError(
            f"The column {quoted(sheet.header[column])} cannot be both the text and the "
            f"{'label' if column == label else 'client'}. Check --text-column."
        )
    taken = {column, label, client, *named_columns(sheet, options.ignore, "--ignore", is_test)}
    free = [place for place in range(len(sheet.header)) if place not in taken]
    ids = id_columns(sheet, options, free)
    if others := [sheet.header[place] for place in free if place not in ids[:1]]:
        log.info("A model sees only the text, and not %s.", some(others))
    return with_labels(_listing(sheet, options, column, ids), sheet, label, client, ids)


def list_unlabelled_texts(
    path: Path, options: ReadOptions, task: Task, for_backbone: bool
) -> Listing:
    sheet, column = _read(path, options, options.text_column or task.text_column, labelled=False)
    if len(sheet.header) == 1 and sheet.numbers[-1] - sheet.numbers[0] >= len(sheet.rows):
        log.warning("%s has empty rows. They get no prediction, and no number.", path)
    free = [place for place in range(len(sheet.header)) if place != column]
    return _listing(sheet, options, column, id_columns(sheet, options, free))


def _read(path: Path, options: ReadOptions, name: str, *, labelled: bool) -> tuple[Sheet, int]:
    # Under csv's own limit, one long text would stop the whole file instead of being named.
    before = csv.field_size_limit(MAX_BYTES)
    try:
        sheet = read_sheet(path, options, [name], may_be_one_column=not labelled)
    finally:
        csv.field_size_limit(before)
    return sheet, sheet.require(name, "for --text-column")


def _listing(sheet: Sheet, options: ReadOptions, column: int, ids: list[int]) -> Listing:
    faults, texts = sheet.faults(options.skip_bad), sheet.cells(column)

    def load() -> Loaded:
        for row, text in enumerate(texts):
            if ERROR_CELL.fullmatch(text):
                faults.add(row, f"the text is {describe_error(text)}")
            elif fault := text_fault(text):
                faults.add(row, f"the text {fault}")
        return Loaded(np.array(texts, dtype=object)[faults.settle()])

    return Listing(row_names(sheet, ids), faults, load)
