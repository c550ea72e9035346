"""Table rows, stored as `Values`. Parties match their columns and categories by name."""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsift_base.errors import InputError
from noisy_data.schema.columns import CATEGORY, NUMBER, Column, Encoder, describe_column
from noisy_data.schema.input_types import TABLE
from noisy_data.schema.input_types.base import Encode, InputType, Moments, pooled_moments
from noisy_data.schema.names import commonest, lacking, listed, name_key, union
from noisy_data.schema.task import Inputs, Task

MEASURED_ROWS = 2_000_000
KINDS = {NUMBER: "numbers", CATEGORY: "categories"}


class TableInput(InputType):
    name, noun = TABLE, "a table"
    reader = "noisy_data.importing.unlabelled:list_rows"

    def measured(self, inputs: Inputs) -> Task:
        columns = tuple(
            measured_column(own.name, inputs, place, None if own.kind == NUMBER else own.categories)
            for place, own in enumerate(self.task.columns)
        )
        return self.task.model_copy(update={"columns": columns})

    def stored_bytes(self, inputs: Inputs) -> int:
        return 8 * math.prod(inputs.shape)

    def recoded(self, inputs: Inputs, own: Task) -> Inputs:
        values = np.array(inputs, np.float64)
        for cells, theirs, ours in zip(values.T, own.columns, self.task.columns, strict=True):
            if ours.kind == CATEGORY:  # a category that this task lacks reads as an empty cell
                slots = {name_key(name): slot for slot, name in enumerate(ours.categories)}
                moved = [slots.get(name_key(name), np.nan) for name in theirs.categories]
                cells[:] = np.array([*moved, np.nan])[np.nan_to_num(cells, nan=-1).astype(int)]
        return values

    def form(self) -> Hashable:
        return frozenset(map(name_key, self.headings()))

    def differences(self, other: Task, owner: str) -> list[str]:
        if not isinstance(other.input_type, TableInput):
            return super().differences(other, owner)
        ours, theirs, found = self.headings(), other.input_type.headings(), []
        if missing := lacking(theirs, ours):
            found.append(f"lacks the column(s) {listed(missing)}, which {owner} has")
        if extra := lacking(ours, theirs):
            found.append(f"has the column(s) {listed(extra)}, which {owner} has not")
        return found

    @staticmethod
    def conflicts(tasks: Mapping[str, Task], among: Mapping[str, Task]) -> dict[str, list[str]]:
        kinds: dict[str, dict[str, str]] = {}
        for name, task in among.items():
            for key, column in _filled(task).items():
                kinds.setdefault(key, {})[name] = KINDS[column.kind]
        owners = {key: commonest(by_party) for key, by_party in kinds.items()}
        return {
            name: [
                f"has {KINDS[column.kind]} in the column '{column.name}', "
                f"but {owners[key]} has {usual}"
                for key, column in _filled(task).items()
                if key in kinds and KINDS[column.kind] != (usual := kinds[key][owners[key]])
            ]
            for name, task in tasks.items()
        }

    def shareable(self, inputs: NDArray[Any], fewest_rows: int) -> Task:
        columns = []
        for column, cells in zip(self.task.columns, inputs.T, strict=True):
            if column.count < fewest_rows:
                column = column.model_copy(update={"count": 0, "mean": 0.0, "std": 0.0})
            if names := column.categories:
                rows = np.bincount(cells[cells >= 0].astype(int), minlength=len(names))
                common = [name for name, n in zip(names, rows, strict=True) if n >= fewest_rows]
                column = column.model_copy(update={"categories": tuple(common)})
            columns.append(column)
        return Task.of_table(self.task.classes, columns, self.task.fixed_classes)

    def pooled(self, tasks: Sequence[Task], sizes: Sequence[int]) -> Task:
        by_name = [{name_key(column.name): column for column in task.columns} for task in tasks]
        columns = [_pooled_column([own[key] for own in by_name]) for key in by_name[0]]
        return Task.of_table(self.task.classes, columns, self.task.fixed_classes)

    def blank(self, *, strictly: bool = False) -> Task:
        """A count of 1 says that the column is filled enough to have a kind."""
        columns = []
        for column in self.task.columns:
            blank = {"count": int(column.count > 0 and not strictly), "mean": 0.0, "std": 0.0}
            categories = () if strictly else column.categories
            columns.append(column.model_copy(update={**blank, "categories": categories}))
        return Task.of_table(self.task.classes, columns, self.task.fixed_classes)

    def statistics(self, own: Task, size: int) -> list[Moments]:
        by_name = {name_key(column.name): column for column in own.columns}
        ours = (by_name[name_key(column.name)] for column in self.task.columns)
        return [Moments(column.count, column.mean, column.std) for column in ours]

    def with_statistics(self, pooled: Sequence[Moments]) -> Task:
        columns = [
            _settled(column.model_copy(update=moments._asdict()))
            for column, moments in zip(self.task.columns, pooled, strict=True)
        ]
        return Task.of_table(self.task.classes, columns, self.task.fixed_classes)

    def encoder(self, own: Task) -> Encode:
        return Encoder(own.columns, self.task.columns)

    def numeric_features(self) -> tuple[int, ...]:
        columns = self.task.columns
        starts = accumulate((column.width for column in columns), initial=0)
        return tuple(start for start, each in zip(starts, columns, strict=False) if each.varies)

    def headings(self) -> list[str]:
        return [column.name for column in self.task.columns]

    def preview(self, original: Any) -> list[str]:
        return [_cell(*pair) for pair in zip(self.task.columns, original, strict=True)]

    def from_array(self, array: ArrayLike) -> Inputs:
        array = np.asarray(array)
        if any(column.kind == CATEGORY for column in self.task.columns):
            raise InputError(
                "This model's table has categories, so pass a file instead of an array."
            )
        if array.shape[1:] != (len(self.task.columns),) or array.dtype.kind not in "biuf":
            wanted = f"numbers, a row for each sample, of {', '.join(self.headings())}"
            raise InputError(f"The model takes {wanted}, not {array.dtype} of shape {array.shape}.")
        return array


def measured_column(name: str, inputs: Any, place: int, categories: Sequence[str] | None) -> Column:
    """Describe one column of `Values` or `LazyValues`, a part at a time."""
    parts = [
        describe_column(name, inputs[start : start + MEASURED_ROWS, place], categories)
        for start in range(0, len(inputs), MEASURED_ROWS)
    ]
    return _pooled_column(parts)


def _cell(column: Column, value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.8g}" if column.kind == NUMBER else column.categories[int(value)]


def _filled(task: Task) -> dict[str, Column]:
    """An empty column has no kind of its own."""
    return {name_key(column.name): column for column in task.columns if column.count}


def _pooled_column(columns: Sequence[Column]) -> Column:
    filled = [column for column in columns if column.count]
    if not filled:
        return columns[0]
    counts = [column.count for column in filled]
    mean, std = pooled_moments([c.mean for c in filled], [c.std for c in filled], counts)
    categories = union(column.categories for column in filled)
    facts = {"count": sum(counts), "mean": float(mean), "std": float(std), "categories": categories}
    return _settled(filled[0].model_copy(update=facts))


def _settled(column: Column) -> Column:
    return column if column.varies else column.model_copy(update={"std": 0.0})
