"""New files to predict on, prepared as the training data was."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from noisy_data.importing.arrays.source import Arrays, list_unlabelled_arrays
from noisy_data.importing.forms import Form, check_like, form_of, target_like
from noisy_data.importing.images.source import list_unlabelled_images
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.source import list_unlabelled_table
from noisy_data.schema.columns import Column
from noisy_data.schema.task import Inputs, Task


@dataclass(frozen=True)
class Unlabelled:
    names: Sequence[str]
    inputs: Inputs
    columns: tuple[Column, ...]  # the file's own; empty for images


def read_unlabelled(
    path: Path,
    task: Task,
    *,
    skip_bad: bool = False,
    id_column: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Unlabelled:
    options = ReadOptions(
        id_column=id_column, sheet=sheet, encoding=encoding, decimal=decimal, skip_bad=skip_bad
    )
    form, target = form_of(path), target_like(task)
    if form is Form.ARRAYS:
        listing = list_unlabelled_arrays(Arrays(path), options, target, task.columns)
    else:
        check_like(path, task, is_table=form is Form.TABLE)
        if form is Form.TABLE:
            listing = list_unlabelled_table(path, options, task.columns)
        else:
            listing = list_unlabelled_images(path, target, skip_bad)
    loaded = listing.load()
    check_like(path, task, is_table=bool(loaded.columns))
    names = [listing.names[row] for row in listing.faults.good]
    return Unlabelled(names, loaded.inputs, loaded.columns)
