"""How warnings list samples, and how many warnings are kept and shown."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from noisy_data.checks.samples import Samples
from noisy_data.schema.data_warnings import DataWarning, Kind
from noisy_data.schema.task import Ints

MOST_KEPT = 1000  # warnings of a kind from one check
MOST_NAMED = 10  # samples in a warning


def listing(names: Sequence[str], total: int) -> str:
    """The `names` of the first among `total` things."""
    *first, last = [*names, f"{total - len(names):,} more"] if total > len(names) else names
    return f"{', '.join(first)} and {last}" if first else last


def about_samples(
    samples: Samples, kind: Kind, sets: Sequence[Ints], total: int, word: Callable[[int, str], str]
) -> Iterator[DataWarning]:
    """A warning for each of the first among `total` sets of rows.

    `word` gets the set's position and its listed names.
    """
    sets = sets[:MOST_KEPT]
    names = samples.names(np.concatenate([rows[:MOST_NAMED] for rows in sets])) if sets else {}
    for place, rows in enumerate(sets):
        named = listing([names[row] for row in rows[:MOST_NAMED].tolist()], len(rows))
        yield DataWarning(kind=kind, message=word(place, named))
    if total > len(sets):
        more = f"{total - len(sets):,} more cases of {kind} are not listed."
        yield DataWarning(kind=kind, message=f"{more} Mend those that are, and check again.")


def abridged(warnings: Sequence[DataWarning], most: int) -> Iterator[str]:
    """The first messages of each kind, and where to find the rest."""
    for kind, alike in groupby(warnings, key=lambda warning: warning.kind):
        messages = [warning.message for warning in alike]
        yield from messages[:most]
        if len(messages) > most:
            rest = f"{len(messages) - most:,} more warning(s) of the kind {kind}"
            yield f"`fedsift inspect --json` lists {rest}."
