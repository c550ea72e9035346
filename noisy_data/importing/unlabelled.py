"""New files to predict on, prepared as the training data was."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedsift_base.registry import look_up
from noisy_data.importing.arrays.source import Arrays, list_unlabelled_arrays
from noisy_data.importing.forms import Form, check_like, form_of, target_like
from noisy_data.importing.images.source import list_unlabelled_images
from noisy_data.importing.listing import Listing
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.source import list_unlabelled_table
from noisy_data.schema.task import Inputs, Task


@dataclass(frozen=True)
class Unlabelled:
    names: Sequence[str]
    inputs: Inputs
    task: Task  # with the file's own columns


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
    if form_of(path) is Form.ARRAYS:
        listing = list_unlabelled_arrays(Arrays(path), options, target_like(task), task.columns)
    else:
        check_like(path, task, is_table=form_of(path) is Form.TABLE)
        listing = look_up("reader", task.input_type.reader, {})(path, options, task)
    loaded = listing.load()
    check_like(path, task, is_table=bool(loaded.columns))
    names = [listing.names[row] for row in listing.faults.good]
    return Unlabelled(names, loaded.inputs, task.model_copy(update={"columns": loaded.columns}))


def list_images(path: Path, options: ReadOptions, task: Task) -> Listing:
    return list_unlabelled_images(path, target_like(task), options.skip_bad)


def list_rows(path: Path, options: ReadOptions, task: Task) -> Listing:
    return list_unlabelled_table(path, options, task.columns)
