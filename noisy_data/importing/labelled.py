"""Any labelled source of a user's as checked samples, and which of them are held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.importing.arrays.source import TEST, TRAIN, Arrays, list_arrays
from noisy_data.importing.classes import check_labels, mention_look_alikes, read_classes
from noisy_data.importing.forms import Form, check_form, check_loaded, form_of, target_like
from noisy_data.importing.images.loading import Target
from noisy_data.importing.images.source import list_class_folders, list_labelled_images
from noisy_data.importing.listing import Listing, quoted
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.source import list_table
from noisy_data.importing.text import list_texts
from noisy_data.schema.input_types import IMAGES
from noisy_data.schema.names import tidy
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.shard import Part
from noisy_data.vocabulary import distinct_names, positions_in

HOLDOUT_STREAM = 3  # keeps it apart from a scene's other draws


@dataclass(frozen=True)
class Labelled:
    task: Task  # its statistics are not yet those of a training part
    part: Part
    groups: Sequence[str] | None = None
    noisy_labels: Sequence[str] | None = None


def read_labelled(
    path: Path,
    options: ReadOptions,
    out: Path,
    group: str | None = None,
    like: Task | None = None,
    noisy: str = "",
) -> Labelled:
    """Read test data `like` a task.

    `group` is a column that names each sample's client, and `noisy` one of further labels.
    """
    fixed = read_classes(options.classes, options.encoding) if options.classes else ()
    listing = _list(path, options, out, fixed, group, like)
    check_labels(listing, fixed)
    for row, value in enumerate(listing.groups or ()):
        if not tidy(value):
            listing.faults.add(row, f"no {quoted(group or '')}")
    further = _further_labels(path, listing, noisy, fixed) if noisy else None
    loaded = listing.load()
    if like is not None:
        check_loaded(path, loaded, like)

    good = listing.faults.good
    labels = [listing.labels[row] for row in good]
    noisy_labels = further and [further[row] for row in good]
    classes = fixed or distinct_names([*labels, *(noisy_labels or ())])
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
    names = [listing.names[row] for row in good]
    groups = None if listing.groups is None else [listing.groups[row] for row in good]
    part = Part(loaded.inputs, positions_in(classes, labels), good, names, loaded.photos)
    return Labelled(task, part, groups, noisy_labels)


def _further_labels(path: Path, listing: Listing, column: str, fixed: Sequence[str]) -> list[str]:
    if listing.column is None:
        raise InputError(f"--noise real={column} needs a table of labels, and {path} has none.")
    labels = listing.column(column, "for --noise real")
    check_labels(replace(listing, labels=labels), fixed)
    return labels


def _list(
    path: Path,
    options: ReadOptions,
    out: Path,
    fixed: Sequence[str],
    group: str | None,
    like: Task | None,
) -> Listing:
    form, columns = form_of(path), like.columns if like else ()
    target = target_like(like, out) if like else Target(options.size, options.depth, out)
    if like is not None:
        check_form(path, form, like)
    if form is Form.ARRAYS:
        arrays = Arrays(path, TEST if like else TRAIN)
        return list_arrays(arrays, options, target, fixed, group, columns)
    if form is Form.TABLE and options.text_column is not None:
        return list_texts(path, options, group, is_test=like is not None)
    if form is Form.TABLE:
        return list_table(path, options, group, columns)
    if form is Form.IMAGE:
        raise InputError(f"{path} is a single image. Pass the folder that holds them all.")
    if options.labels is not None:
        return list_labelled_images(path, options.labels, options, target, group)
    if group is not None:
        raise InputError(f"--partition column={group} needs a table. Pass one as --labels.")
    return list_class_folders(path, options, target, fixed or (like.classes if like else ()))


def draw_holdout(part: Part, share: float, seed: int, strata: Sequence[Ints] = ()) -> Ints:
    """Draw by name, so that the rows' order plays no part, and evenly from the `strata`."""
    size, names = len(part.labels), part.names
    count = min(max(round(share * size), share > 0), size - 1)
    by_name = np.array(sorted(range(size), key=names.__getitem__ if names else int))
    draws = np.empty(size, np.int64)
    draws[by_name] = np.random.RandomState([seed, HOLDOUT_STREAM]).permutation(size)
    order = np.lexsort([draws, *strata])
    return np.sort(order[(2 * np.arange(count) + 1) * size // max(2 * count, 1)])
