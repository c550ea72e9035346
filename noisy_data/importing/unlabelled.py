"""New files to predict on, prepared as the training data was."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.registry import look_up
from noisy_data.importing.arrays.source import Arrays, list_unlabelled_arrays
from noisy_data.importing.forms import Form, check_form, check_loaded, form_of, target_like
from noisy_data.importing.images.source import list_unlabelled_images
from noisy_data.importing.listing import Listing
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.source import list_unlabelled_table
from noisy_data.schema.input_types import TEXT
from noisy_data.schema.task import Inputs, Task
from noisy_data.storage.photos import Photos
from noisy_data.storage.shard import names_at


@dataclass(frozen=True)
class Unlabelled:
    names: Sequence[str]
    inputs: Inputs
    task: Task  # with the file's own columns
    photos: Photos | None = None

    def originals(self) -> Sequence[Any]:
        """What a backbone reads, as from a shard."""
        jpeg = self.photos.jpeg if self.photos else None
        return self.task.input_type.originals(self.inputs, jpeg)


def read_unlabelled(
    path: Path,
    task: Task,
    *,
    for_backbone: bool = False,
    skip_bad: bool = False,
    text_column: str | None = None,
    id_column: str | None = None,
    column_names: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Unlabelled:
    options = ReadOptions(
        text_column=text_column,
        id_column=id_column,
        column_names=[column_names] if isinstance(column_names, str) else column_names,
        sheet=sheet,
        encoding=encoding,
        decimal=decimal,
        skip_bad=skip_bad,
    )
    form, kind = form_of(path), task.input_type
    if text_column is not None and kind.name != TEXT:
        raise InputError(f"--text-column cannot apply to a model of {kind.noun}. Leave that out.")
    check_form(path, form, task)
    if form is Form.ARRAYS:
        target = target_like(task, keeps_photos=for_backbone)
        listing = list_unlabelled_arrays(Arrays(path), options, target, task.columns)
    else:
        listing = look_up("reader", kind.reader, {})(path, options, task, for_backbone)
    loaded = listing.load()
    check_loaded(path, loaded, task)
    names = list(names_at(listing.names, listing.faults.good))
    inputs: Inputs = np.asarray(loaded.inputs, np.float64) if loaded.columns else loaded.inputs
    own = task.model_copy(update={"columns": loaded.columns})
    return Unlabelled(names, inputs, own, loaded.photos)


def list_images(path: Path, options: ReadOptions, task: Task, for_backbone: bool) -> Listing:
    target = target_like(task, keeps_photos=for_backbone)
    return list_unlabelled_images(path, target, options.skip_bad)


def list_rows(path: Path, options: ReadOptions, task: Task, for_backbone: bool) -> Listing:
    return list_unlabelled_table(path, options, task.columns)
