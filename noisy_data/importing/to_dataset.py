"""From a user's files to a data set that a scene can be built from."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.arrays.source import Arrays
from noisy_data.importing.classes import look_of, relabelled
from noisy_data.importing.forms import Form, form_of
from noisy_data.importing.groups import count_groups
from noisy_data.importing.labelled import Labelled, draw_holdout, read_labelled
from noisy_data.importing.listing import quoted, some
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.sheet import MissingColumnError
from noisy_data.schema.names import name_key
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.shard import Part
from noisy_data.synthesis.dataset import Dataset
from noisy_data.synthesis.recipe import Recipe
from noisy_data.vocabulary import distinct_names, positions_in

TEST_SHARE = 0.2


@dataclass(frozen=True)
class TestSource:
    """Where the test part comes from."""

    path: Path | None = None
    labels: Path | None = None
    share: float | None = None


def read_dataset(
    path: Path, options: ReadOptions, testing: TestSource, recipe: Recipe, out: Path
) -> Dataset:
    """The labels as given count as the truth, and those of the test part stay as they are.

    With the noise `real=COLUMN`, the clients get that column's labels.
    """
    test = _test_source(path, options, testing)
    noisy = recipe.noise.label_set
    if noisy and name_key(options.label_column or noisy) == name_key(noisy):
        raise InputError(f"With --noise real={noisy}, name the true labels with --label-column.")
    if noisy and form_of(path) is Form.TABLE:
        options = replace(options, ignore=(*options.ignore, noisy))
    site = recipe.partition.column or None
    source = read_labelled(path, options, out, site, noisy=noisy, has_test_file=test is not None)
    task, train, sites = source.task, source.part, source.sites
    if site and options.group_column:
        _check_sites(source, site, options.group_column)
    kept = np.arange(len(train.labels))
    if test is None:
        rows = _test_rows(source, testing.share or TEST_SHARE, recipe.seed)
        if not len(rows):
            raise InputError(f"{path} has too few samples to set a test part aside. Pass --test.")
        kept = np.delete(kept, rows)
        train, tested = train.take(kept), train.take(rows)
        sites = None if sites is None else [sites[row] for row in kept.tolist()]
    else:
        flags = replace(options, labels=testing.labels)
        if testing.labels is None and form_of(test) is Form.FOLDER:  # the table's flags are PATH's
            flags = ReadOptions(classes=options.classes, skip_bad=options.skip_bad)
        task, train, tested = _joined(source, _read_test(test, flags, out, task, noisy))
        if not options.group_column:
            train, tested = _without_idle_groups(train, tested)
    arrays = train.inputs, train.labels, tested.inputs, tested.labels
    given = source.noisy_labels
    real = {noisy: positions_in(task.classes, given)[kept]} if given else {}
    return Dataset(task, *arrays, real_labels=real, imported=(train, tested), sites=sites)


def _read_test(path: Path, options: ReadOptions, out: Path, like: Task, noisy: str) -> Labelled:
    try:
        return read_labelled(path, options, out, like=like)
    except MissingColumnError as error:
        if not noisy or error.name != options.label_column:
            raise
    # A test set often has true labels alone, under the name of the training set's noisy ones.
    log.info("%s has no %r, so its %r counts as the truth.", path, options.label_column, noisy)
    return read_labelled(path, replace(options, label_column=noisy), out, like=like)


def _test_source(path: Path, options: ReadOptions, testing: TestSource) -> Path | None:
    test, labels, share = testing.path, testing.labels, testing.share
    if share is not None and (test or labels):
        raise InputError("--test-share sets a test part aside, and --test names one. Pass one.")
    if share is not None and not 0 < share < 1:
        raise InputError(f"--test-share must be above 0 and below 1, but got {share}.")
    holds_both = form_of(path) is Form.ARRAYS and Arrays(path).has_test_part
    if test is None:
        test = path if labels or (holds_both and share is None) else None
    if test is not None:
        form_of(test)  # a wrong path is refused before the slow part
        tables = {table and table.resolve() for table in (labels, options.labels)}
        if test.resolve() == path.resolve() and len(tables) == 1 and not holds_both:
            raise InputError("The test data is the training data. Pass other data, or none.")
    return test


def _test_rows(source: Labelled, share: float, seed: int) -> Ints:
    if source.sites is None:
        return draw_holdout(source.part, share, seed, [source.part.labels])
    sites, groups = positions_in(distinct_names(source.sites), source.sites), source.part.groups
    rows = draw_holdout(source.part, share, seed, [source.part.labels, sites])
    needed = ~np.isin(sites[rows], np.delete(sites, rows))  # no client may end up empty
    return rows[~needed if groups is None else ~np.isin(groups[rows], groups[rows[needed]])]


def _check_sites(source: Labelled, site: str, column: str) -> None:
    groups, cells, names = source.part.groups, source.sites or (), source.part.names or ()
    if groups is None:
        return
    _, firsts, own = np.unique(groups, return_index=True, return_inverse=True)
    sites = positions_in(distinct_names(cells), cells)
    if len(apart := np.flatnonzero(sites != sites[firsts[own]])):
        rows = firsts[own[apart[0]]], apart[0]
        both = " and ".join(f"{quoted(names[row])} at {quoted(cells[row])}" for row in rows)
        raise InputError(
            f"The samples {both} have the same {quoted(column)}, so two clients would share a "
            f"group. If it is one group, give its rows one {quoted(site)}. If each site has ids of "
            f"its own, pass --group-column {quoted(f'{site},{column}')}."
        )


def _without_idle_groups(train: Part, test: Part) -> tuple[Part, Part]:
    """Ids that were kept only to compare the two files, and that all differ, group nothing."""
    kept = [part.groups for part in (train, test) if part.groups is not None]
    if kept and count_groups(np.concatenate(kept)) == sum(map(len, kept)):
        return replace(train, groups=None), replace(test, groups=None)
    return train, test


def _joined(train: Labelled, test: Labelled) -> tuple[Task, Part, Part]:
    """Put both parts under one class list, and the test rows under the training categories."""
    own, theirs = train.task.classes, test.task.classes
    new = [name for name, at in zip(theirs, positions_in(own, theirs), strict=True) if at < 0]
    by_look = {look_of(name): name for name in own}
    likely = [(name, by_look[look_of(name)]) for name in new if look_of(name) in by_look]
    if likely or len(new) == len(theirs):
        pairs = ", ".join(f"{quoted(name)} is likely {quoted(ours)}" for name, ours in likely[:10])
        raise InputError(
            f"The test data has the classes {some(theirs, 20)}, and the training data has "
            f"{some(own, 20)}. {pairs or 'None is in both'}. Spell them alike, or check --test. If "
            "they all differ, list them in --classes."
        )
    if new:
        log.warning("Only the test data has %s, so no model will predict that.", some(new))
    classes = distinct_names([*own, *new]) if new else own
    inputs = train.task.input_type.recoded(test.part.inputs, test.task)
    task = train.task.model_copy(update={"classes": classes})
    tested = relabelled(replace(test.part, inputs=inputs), theirs, classes)
    return task, relabelled(train.part, own, classes), tested
