"""The verb that builds a scene."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fedsift_base.errors import InputError, suggest
from noisy_data.datasets import SOURCES, load_dataset
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.to_dataset import TestSource, read_dataset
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
    balanced_samples: int | None = None,
    min_client_size: int | None = None,
    holdout: float = 0.0,
    client_tests: bool = False,
    seed: int = 1,
    force: bool = False,
    test: str | Path | None = None,
    test_labels: str | Path | None = None,
    test_share: float | None = None,
    labels: str | Path | None = None,
    label_column: str | None = None,
    text_column: str | None = None,
    classes: str | Path | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    column_names: Sequence[str] = (),
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    image_size: int | str | None = None,
    channels: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    skip_bad: bool = False,
) -> Path:
    """Split a data set among clients and corrupt its labels, to give a scene.

    The scene appears whole or not at all, and the same arguments give the same bytes.

    Args:
        dataset: A name such as `mnist` or `cifar10n`, or a path to what `import_data` reads. Your
            own labels count as the truth.
        out: The folder to write. It gets a shard for each client, `test/` and `truth/`.
        source: A named data set's files, instead of a download.
        clients: How many shards; 10 by default. A partition by column decides for itself.
        partition: `iid`, `noniid-quantity=0.1`, `noniid-labeldir=0.1`, `noniid-#label=3`, or
            `column=NAME` for a client for each value in that column.
        noise: `clean`, `real`, or a kind with its rates, such as `global-sym=0.4`,
            `local-asym=0.3,0.5` or `matrix=FILE`. docs/scenes.md lists them. `real=COLUMN` gives
            the clients a second column of your own labels.
        split_on: Whether the partition sees the `clean` labels or the `corrupted` ones.
        samples: Use a random subset of this many training samples.
        balanced_samples: Use at most this many training samples, evenly from each class. It is
            64,000 for `clothing1m`. `samples` draws from these.
        min_client_size: The fewest samples of a client. By default each partition has its rule.
        holdout: The share of each shard to set aside, for a deployment to score on.
        client_tests: Also write `test-0/` and so on: test samples in each client's class shares.
        seed: Fixes every draw.
        force: Replace a scene at `out`. A folder that holds anything else is never replaced.
        test: Your own test data, read to the training data's image shape or columns.
        test_labels: The table that labels the test images.
        test_share: Without `test`, the share of your data to test on; 0.2 by default.
        labels, label_column, text_column, classes, id_column, group_column, column_names, ignore,
            categorical, image_size, channels, sheet, encoding, decimal, skip_bad: As in
            `import_data`.

    Returns:
        `out`, as a path.

    Raises:
        InputError: An argument or a file is wrong, or another command has written `out`.

    Example:
        >>> scene = fedsift.build("digits", out="scene", clients=4, noise="global-sym=0.4")
        >>> len(fedsift.inspect(scene).clients)
        4
    """
    options = ReadOptions.of(locals())
    testing = TestSource(_path(test), _path(test_labels), test_share)
    recipe = Recipe.parse(
        clients,
        partition,
        noise,
        split_on,
        seed,
        samples,
        holdout,
        balanced_samples,
        min_client_size,
        client_tests,
    )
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


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given)
