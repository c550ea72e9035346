"""Categories in new rows that the model has no feature for."""

from collections.abc import Iterator

import numpy as np

from fedsift_base.events import log
from noisy_data.schema.columns import CATEGORY
from noisy_data.schema.names import lacking, listed, name_key
from noisy_data.schema.task import Inputs, Task


def unseen_categories(inputs: Inputs, own: Task, trained: Task) -> Iterator[str]:
    """A sentence for each column that has any. `inputs` are stored under the task `own`."""
    known = {name_key(column.name): column for column in trained.columns}
    for place, column in enumerate(own.columns):
        agreed = known[name_key(column.name)]
        if not column.kind == agreed.kind == CATEGORY:
            continue
        cells = np.asarray(inputs, np.float64)[:, place]
        sizes = np.bincount(cells[cells >= 0].astype(int), minlength=len(column.categories))
        rows = dict(zip(column.categories, sizes, strict=True))
        if unseen := lacking([name for name in rows if rows[name]], agreed.categories):
            yield (
                f"The column {column.name!r} has {listed(unseen)} in "
                f"{sum(rows[name] for name in unseen):,} of {len(cells):,} rows. The model never "
                f"saw that, and reads it as an empty cell. It knows "
                f"{listed(agreed.categories) or 'no category there'}."
            )


def warn_of_unseen_categories(inputs: Inputs, own: Task, trained: Task) -> None:
    for sentence in unseen_categories(inputs, own, trained):
        log.warning("%s", sentence)
