"""A table's feature columns: how a shard stores them, and how they become a model's features."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from noisy_data.schema.names import name_key

Values = NDArray[np.float64]
"""Samples x columns: a number as given, a category as its position, and NaN for an empty cell."""

NUMBER, CATEGORY = "number", "category"
FURTHEST = 10.0  # deviations from the mean; one mistyped value must not wreck a step
ROUNDING = 1e-12  # a deviation within this share of the mean is an error of the sum


class Column(BaseModel):
    # No defaults: a shard's checksum covers only the fields that were set.
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    kind: Literal["number", "category"]
    count: int = Field(ge=0)  # filled cells
    mean: float
    std: float = Field(ge=0)
    categories: tuple[str, ...]

    @property
    def width(self) -> int:
        """Its features: the value or one for each category, and one that says there is none."""
        return 1 + (1 if self.kind == NUMBER else len(self.categories))

    @property
    def varies(self) -> bool:
        """Whether it holds more than one number."""
        return self.std > ROUNDING * abs(self.mean)


def describe_column(name: str, cells: Values, categories: Sequence[str] | None) -> Column:
    """`categories` is None for a column of numbers."""
    filled = cells[~np.isnan(cells)]
    has_moments = categories is None and len(filled) > 0
    column = Column(
        name=name,
        kind="number" if categories is None else "category",
        count=len(filled),
        mean=float(filled.mean()) if has_moments else 0.0,
        std=float(filled.std()) if has_moments else 0.0,
        categories=tuple(categories or ()),
    )
    return column if column.varies else column.model_copy(update={"std": 0.0})


def _level(column: Column) -> float:
    """A constant column's feature: 0, unless a stored model learnt its rounding error as a bias."""
    if column.varies or not column.std:
        return 0.0
    level = (float(f"{column.mean:.13g}") - column.mean) / column.std
    return level if abs(level) <= FURTHEST else 0.0


class Encoder:
    """Turns rows stored under the `own` columns into the features of the `agreed` ones, by name."""

    def __init__(self, own: Sequence[Column], agreed: Sequence[Column]) -> None:
        positions = {name_key(column.name): place for place, column in enumerate(own)}
        self._width = sum(column.width for column in agreed)
        self._unlike = []  # columns that are too empty to have the agreed kind
        numbers, self._categories, start = [], [], 0
        for column in agreed:
            source = positions[name_key(column.name)]
            if own[source].kind != column.kind:
                self._unlike.append(source)
            if column.kind == NUMBER:
                # A constant column is left out, as is one without enough rows anywhere.
                scale = 1 / column.std if column.count and column.varies else 0.0
                numbers.append((source, start, column.mean, scale, _level(column)))
            else:
                slots = {name_key(name): slot for slot, name in enumerate(column.categories)}
                names = [*map(name_key, own[source].categories), None]
                features = [start + slots.get(name or "", column.width - 1) for name in names]
                self._categories.append((source, np.array(features)))
            start += column.width
        sources, starts, self._means, self._scales, self._levels = (
            np.array(numbers).reshape(-1, 5).T
        )
        self._sources, self._starts = sources.astype(int), starts.astype(int)

    def __call__(self, rows: Values) -> NDArray[np.float32]:
        rows = np.array(rows, np.float64)
        rows[:, self._unlike] = np.nan
        features = np.zeros((len(rows), self._width), np.float32)
        scaled = (rows[:, self._sources] - self._means) * self._scales + self._levels
        features[:, self._starts] = np.nan_to_num(scaled.clip(-FURTHEST, FURTHEST))
        features[:, self._starts + 1] = np.isnan(scaled)
        for source, feature_of in self._categories:
            positions = np.nan_to_num(rows[:, source], nan=-1).astype(int)
            features[np.arange(len(rows)), feature_of[positions]] = 1
        return features
