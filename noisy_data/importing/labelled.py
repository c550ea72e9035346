"""Any labelled source of a user's as checked samples, and which of them are held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.importing.arrays.source import TEST, TRAIN, Arrays, list_arrays
from noisy_data.importing.cells import Cells
from noisy_data.importing.classes import mention_look_alikes, read_classes
from noisy_data.importing.forms import Form, check_form, check_loaded, form_of, target_like
from noisy_data.importing.groups import count_groups, find_groups
from noisy_data.importing.images.loading import Target
from noisy_data.importing.images.source import list_class_folders, list_labelled_images
from noisy_data.importing.labels import checked_labels
from noisy_data.importing.listing import Listing, quoted
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.sheet import IN_MEMORY
from noisy_data.importing.tabular.source import Wanted, list_table
from noisy_data.importing.text import list_texts
from noisy_data.schema.input_types import IMAGES
from noisy_data.schema.names import name_key, tidy
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.shard import Part, names_at
from noisy_data.vocabulary import distinct_names

HOLDOUT_STREAM = 3  # keeps it apart from a scene's other draws


@dataclass(frozen=True)
class Labelled:
    task: Task  # its statistics are not yet those of a training part
    part: Part
    sites: Sequence[str] | None = None
    noisy_labels: Sequence[str] | None = None


def read_labelled(
    path: Path,
    options: ReadOptions,
    out: Path,
    site: str | None = None,
    like: Task | None = None,
    noisy: str = "",
    has_test_file: bool = False,
) -> Labelled:
    """Read test data `like` a task.

    `site` is a column that names each sample's client, and `noisy` one of further labels.
    """
    fixed = read_classes(options.classes, options.encoding) if options.classes else ()
    trained = like.classes if like else ()
    wanted = Wanted(site, fixed or trained, like is not None)
    listing = _list(path, replace(options, near=out), fixed, wanted, like)
    listing = checked_labels(listing, fixed, trained)
    if listing.sites is not None:
        cells = Cells.of(listing.sites)
        empty = {cell: f"no {quoted(site or '')}" for cell in cells.counts() if not tidy(cell)}
        listing.faults.add_cells(cells, empty)
    further = _further_labels(path, listing, noisy, fixed) if noisy else None
    loaded = listing.load()
    if like is not None:
        check_loaded(path, loaded, like)

    good = listing.faults.good
    groups = find_groups(listing.groupings, good, wanted.is_test, has_test_file or wanted.is_test)
    labels, noisy_labels = Cells.of(listing.labels).take(good), further and further.take(good)
    counts = labels.counts()
    counts.update(noisy_labels.counts() if noisy_labels else ())
    classes = fixed or distinct_names(counts)
    if not fixed:
        mention_look_alikes(classes)
    if options.text_column is not None:
        task = Task.of_text(classes, tidy(options.text_column), bool(fixed))
    elif loaded.columns:
        task = Task.of_table(classes, loaded.columns, bool(fixed))
    else:
        _, height, width, channels = loaded.inputs.shape
        task = Task(
            dataset=IMAGES,
            classes=classes,
            shape=(height, width, channels),
            mean=(0.0,),
            std=(1.0,),
            fixed_classes=bool(fixed),
        )
    positions = {name_key(name): position for position, name in enumerate(classes)}
    given = labels.array(lambda label: positions[name_key(label)], np.int64)
    part = Part(loaded.inputs, given, good, names_at(listing.names, good), loaded.photos, groups)
    sites = None if listing.sites is None else list(names_at(listing.sites, good))
    return Labelled(task, part, sites, noisy_labels)


def _further_labels(path: Path, listing: Listing, column: str, fixed: Sequence[str]) -> Cells:
    if listing.column is None:
        raise InputError(f"--noise real={column} needs a table of labels, and {path} has none.")
    labels = listing.column(column, "for --noise real")
    return Cells.of(checked_labels(replace(listing, labels=labels), fixed).labels)


def _list(
    path: Path, options: ReadOptions, fixed: Sequence[str], wanted: Wanted, like: Task | None
) -> Listing:
    form, columns, out = form_of(path), like.columns if like else (), options.near
    target = target_like(like, out) if like else Target(options.size, options.depth, out)
    if like is not None:
        check_form(path, form, like)
    if form is Form.ARRAYS:
        arrays = Arrays(path, TEST if like else TRAIN)
        return list_arrays(arrays, options, target, fixed, wanted, columns)
    if form is Form.TABLE and options.text_column is not None:
        return list_texts(path, options, wanted)
    if form is Form.TABLE:
        return list_table(path, options, wanted, columns)
    if form is Form.IMAGE:
        raise InputError(f"{path} is a single image. Pass the folder that holds them all.")
    if options.labels is not None:
        return list_labelled_images(path, options.labels, options, target, wanted)
    if wanted.site is not None:
        raise InputError(f"--partition column={wanted.site} needs a table. Pass it as --labels.")
    return list_class_folders(path, options, target, wanted.classes)


def draw_holdout(part: Part, share: float, seed: int, strata: Sequence[Ints] = ()) -> Ints:
    """Draw by name, so that the rows' order plays no part, and evenly from the `strata`.

    Where there are groups, it is they that are drawn.
    """
    if part.groups is not None:
        if share and count_groups(part.groups) == 1:
            raise InputError("All samples are of one group, so none can be set aside.")
        groups, firsts = np.unique(part.groups, return_index=True)
        drawn = _draw(np.arange(len(groups)), share, seed, [each[firsts] for each in strata])
        return np.flatnonzero(np.isin(part.groups, groups[drawn]))
    by_name = np.arange(len(part.labels))
    if part.names and len(by_name) <= IN_MEMORY.rows:
        by_name = np.array(sorted(range(len(by_name)), key=list(part.names).__getitem__))
    return _draw(by_name, share, seed, strata)


def _draw(by_name: Ints, share: float, seed: int, strata: Sequence[Ints]) -> Ints:
    size = len(by_name)
    count = min(max(round(share * size), share > 0), size - 1)
    draws, order = np.random.RandomState([seed, HOLDOUT_STREAM]).permutation(size), by_name.copy()
    order[draws] = by_name
    if strata:
        order = order[np.lexsort([each[order] for each in strata])]
    return np.sort(order[(2 * np.arange(count) + 1) * size // max(2 * count, 1)])
