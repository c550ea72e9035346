"""The verbs for a finished run's model."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedsift.inference.audit_page import audit_page
from fedsift.inference.decision import Threshold, decide, threshold_for
from fedsift.inference.findings import examine
from fedsift.inference.model import TrainedModel, logits_of_path
from fedsift_base.errors import InputError
from fedsift_base.files import check_file, write_file
from noisy_data.csv_out import csv_bytes, csv_line, encoding_for, write_lines
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import open_shard
from noisy_learning.metrics.counts import probabilities_of

log = logging.getLogger("fedsift")


def load_model(run: str | Path, *, device: str = "cpu") -> TrainedModel:
    """Load the model of a finished run, with the preprocessing that it was trained with.

    Args:
        run: A finished run's folder, or a client's copy of one. Its scene is not needed.
        device: `cpu`, `cuda`, `cuda:N` or `auto`.

    Raises:
        InputError: If the run is unfinished or damaged, or needs a user's model, or a method that
            overrides `build`, which cannot be imported.

    Example:
        >>> model = fedsift.load_model("runs/mnist")
        >>> model.probabilities(np.zeros((5, 28, 28), np.uint8)).shape
        (5, 10)
    """
    return TrainedModel(Path(run), device)


def audit(
    run: str | Path,
    shard: str | Path,
    *,
    out: str | Path,
    device: str = "auto",
    force: bool = False,
) -> Path:
    """Rank a shard's samples by how likely their label is wrong.

    A warning is logged when the run's model seems weak, or may have memorised the labels.

    Args:
        run: A finished run's folder, or a client's copy of one.
        shard: The shard whose labels to check.
        out: The CSV file to write, a row for each sample and the most suspect first: `index`,
            `sample`, `label`, `suggested`, `score` (the probability that the label is wrong) and
            `flagged`, and for texts the start of each `text`. A page that shows the most suspect
            samples goes beside it, as `.html`.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        force: Whether to replace files that exist.

    Returns:
        The CSV file's path. With its `label` column corrected, it can be imported as `corrections`.

    Example:
        >>> fedsift.audit("runs/scans", "shards/north", out="north.csv")
    """
    table, folder = Path(out), Path(shard)
    check_file(table, "--out", (".csv",), force)
    page = table.with_suffix(".html")
    check_file(page, "--out", (".html",), force)
    if (folder / SceneManifest.FILE).is_file():
        raise InputError(f"{folder} is a scene. Audit one shard, such as {folder / 'client-0'}.")
    findings = examine(load_model(run, device=device), open_shard(folder))
    html = audit_page(findings, table.name)
    write_file(table, csv_bytes(*findings.table()))
    write_file(page, html.encode(errors="replace"))
    for note in findings.notes():
        log.info("%s", note)
    for caution in findings.cautions():
        log.warning("%s", caution)
    flagged = findings.verdicts.flagged
    log.info(
        "Flagged %s of %s labels (%.1f%%). Look at %s, and correct the label column of %s.",
        *(f"{flagged.sum():,}", f"{len(flagged):,}", 100 * flagged.mean(), page, table),
    )
    return table


def predict(
    run: str | Path,
    path: str | Path,
    *,
    out: str | Path,
    text_column: str | None = None,
    id_column: str | None = None,
    column_names: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    skip_bad: bool = False,
    sensitivity: float | None = None,
    positive: str | None = None,
    device: str = "auto",
    force: bool = False,
) -> Path:
    """Write the class and the calibrated probabilities of new samples, a batch at a time.

    A warning names any category in a table that the model never saw.

    Args:
        run: A finished run's folder, or a client's copy of one.
        path: An image, a folder of them, a table, an npz file or a shard. A table's columns are
            found by name, and others are left alone.
        out: The CSV file to write, a row for each sample: `sample`, `predicted`, its
            `probability`, and `p(CLASS)` for every class.
        text_column: The column of texts, if it is not named as in the training data.
        id_column: The column that names each row. By default it is found by its name.
        column_names: The names for a table without a header.
        sheet: The sheet of a workbook.
        encoding: A text file's encoding, such as `cp1250`, where it cannot be told.
        decimal: `.` or `,`, where it cannot be told.
        skip_bad: Whether to leave out samples that cannot be read, instead of refusing.
        sensitivity: The share of the class `positive` to find, such as 0.95. That class is then
            predicted from the threshold that the run fitted, and not where it is the likeliest.
        positive: The name of that class.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        force: Whether to replace a file that exists.

    Returns:
        The CSV file's path.

    Example:
        >>> fedsift.predict("runs/sites", "new-patients.csv", out="outcomes.csv")
    """
    table, source = Path(out), Path(path)
    if table.exists() and source.exists() and table.samefile(source):
        raise InputError(f"{table} is the file to predict on. Choose another --out.")
    check_file(table, "--out", (".csv",), force)
    model = load_model(run, device=device)
    threshold = threshold_for(model, sensitivity, positive)
    names, batches = logits_of_path(
        model,
        source,
        text_column=text_column,
        skip_bad=skip_bad,
        id_column=id_column,
        column_names=column_names,
        sheet=sheet,
        encoding=encoding,
        decimal=decimal,
    )
    lines = _prediction_lines(model.classes, names, batches, threshold)
    write_lines(table, lines, encoding_for(chain(model.classes, names)))
    if threshold:
        log.info("%s", threshold)
    log.info("Predicted %s sample(s) into %s.", f"{len(names):,}", table)
    return table


def _prediction_lines(
    classes: tuple[str, ...],
    names: Sequence[str],
    batches: Iterator[NDArray[np.float32]],
    threshold: Threshold | None,
) -> Iterator[str]:
    yield csv_line(["sample", "predicted", "probability", *(f"p({c})" for c in classes)])
    # Numbers need no escaping, and one format for a whole row is many times faster.
    numbers = ",%.6f" * (1 + len(classes)) + "\r\n"
    rows = chain.from_iterable(
        zip(batch, decide(batch, classes, threshold), strict=True)
        for batch in map(probabilities_of, batches)
    )
    for name, (shares, predicted) in zip(names, rows, strict=True):
        texts = csv_line([name, classes[predicted]]).removesuffix("\r\n")
        yield texts + numbers % (shares[predicted], *shares.tolist())
