"""The checks across sites, for data that are still in one place."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from noisy_data.checks.samples import UNKNOWN, Samples, Split
from noisy_data.schema.columns import CATEGORY, NUMBER, Values, describe_column
from noisy_data.schema.data_warnings import DataWarning
from noisy_data.schema.doubts import column_doubts, doubts
from noisy_data.schema.task import Task
from noisy_data.storage.shard import LABELS

SITE_COLUMN = re.compile(
    r"(.*[\W_])?(site|hospital|cent(er|re)|clinic|institution|facility|lab)([\W_]?(name|code))?",
    re.IGNORECASE,
)
MOST_SITES = 100


def between_clients(clients: Sequence[Split], sites: Sequence[str]) -> list[DataWarning]:
    """What a deployment would say, had each of a scene's `sites` imported its own rows."""
    return doubts({site: _own_task(split) for site, split in zip(sites, clients, strict=True)})


def within_table(task: Task, drawn: Values) -> Iterator[DataWarning]:
    """The same for one table with a column of sites."""
    for column, cells in zip(task.columns, drawn.T, strict=True):
        is_site = column.kind == CATEGORY and SITE_COLUMN.fullmatch(column.name)
        if is_site and len(column.categories) <= MOST_SITES:
            sites = enumerate(column.categories)
            yield from column_doubts({site: _of_rows(task, drawn[cells == n]) for n, site in sites})


def _own_task(split: Split) -> Task:
    samples, held = Samples([split]), set()
    for _, _, labels in samples.blocks(LABELS):
        held |= set(np.unique(labels).tolist()) - {UNKNOWN}
    task = samples.task
    if task.columns:
        task = task.input_type.measured(samples.inputs(samples.spread()))
    return task.model_copy(update={"classes": tuple(task.classes[n] for n in sorted(held))})


def _of_rows(task: Task, values: Values) -> Task:
    columns = zip(task.columns, values.T, strict=True)
    numbers = [describe_column(c.name, cells, None) for c, cells in columns if c.kind == NUMBER]
    return Task.of_table(task.classes, numbers)
