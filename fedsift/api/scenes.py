"""The verbs for scenes."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fedsift_base.errors import InputError, suggest
from noisy_data.datasets import SOURCES, load_dataset
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.to_dataset import TestSource, read_dataset
from noisy_data.inspection import Inspection, inspect_folder
from noisy_data.synthesis.build import Recipe, build_scene


def build(
    dataset: str | Path,
    *,
    out: str | Path,
    source: str | Path | None = None,
    clients: int | None = None,
    partition: str = "iid",
    noise: str = "clean",
    split_on: str = "clean",
    samples: int | None = None,
    holdout: float = 0.0,
    seed: int = 1,
    force: bool = False,
    test: str | Path | None = None,
    test_labels: str | Path | None = None,
    test_share: float | None = None,
    labels: str | Path | None = None,
    label_column: str | None = None,
    classes: str | Path | None = None,
    id_column: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    image_size: int | str | None = None,
    channels: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    skip_bad: bool = False,
) -> Path:
    """Split a data set among clients, corrupt its labels, and return the scene's folder.

    `dataset` is a name, or a path to what `import_data` reads. There are 10 clients by default.
    """
    options = ReadOptions.of(locals())
    testing = TestSource(_path(test), _path(test_labels), test_share)
    recipe = Recipe.parse(clients, partition, noise, split_on, seed, samples, holdout)
    if is_name := isinstance(dataset, str) and dataset in SOURCES:
        options.allow_only(source=f"the data set {dataset}")
        if testing != TestSource():
            raise InputError(f"{dataset} has its own test set. Leave out the --test flags.")
        load = partial(load_dataset, str(dataset), _path(source))
    elif not os.path.lexists(dataset):
        hint = suggest(str(dataset), SOURCES)
        raise InputError(f"Unknown data set '{dataset}', and there is no such path. {hint}")
    elif source is not None:
        raise InputError(f"--source goes with a data set's name, not with the path {dataset}.")
    else:
        load = partial(read_dataset, Path(dataset), options, testing, recipe, Path(out))
    own = None if is_name else dataset
    sources = [_path(path) for path in (own, source, labels, classes, test, test_labels)]
    build_scene(load, recipe, Path(out), force, sources)
    return Path(out)


def inspect(folder: str | Path) -> Inspection:
    """Check a scene or a shard against its checksums, and say what it holds."""
    return inspect_folder(Path(folder))


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given)
