"""The verbs for a finished run's model."""

import logging
from pathlib import Path

import numpy as np
from scipy.special import softmax

from fedsift.inference.audit_page import audit_page
from fedsift.inference.findings import examine
from fedsift.inference.model import TrainedModel, logits_of, task_of
from fedsift_base.errors import InputError
from fedsift_base.files import check_file, write_file
from noisy_data.csv_out import csv_bytes
from noisy_data.importing.unlabelled import read_unlabelled
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import open_shard

log = logging.getLogger("fedsift")


def load_model(run: str | Path, *, device: str = "cpu") -> TrainedModel:
    """Load the model of a finished run, or of a client's copy of one."""
    return TrainedModel(Path(run), device)


def audit(
    run: str | Path,
    shard: str | Path,
    *,
    out: str | Path,
    device: str = "auto",
    force: bool = False,
) -> Path:
    """Rank a shard's samples by how likely their label is wrong, and return the CSV file's path.

    A page with the most suspect samples goes beside it, as `.html`.
    """
    table, folder = Path(out), Path(shard)
    check_file(table, "--out", (".csv",), force)
    page = table.with_suffix(".html")
    check_file(page, "--out", (".html",), force)
    if (folder / SceneManifest.FILE).is_file():
        raise InputError(f"{folder} is a scene. Audit one shard, such as {folder / 'client-0'}.")
    findings = examine(load_model(run, device=device), open_shard(folder))
    html = audit_page(findings, table.name)
    write_file(table, csv_bytes(findings.HEADER, findings.rows()))
    write_file(page, html.encode(errors="replace"))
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
    id_column: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    skip_bad: bool = False,
    device: str = "auto",
    force: bool = False,
) -> Path:
    """Write the class and probabilities of each image or row, and return the CSV file's path."""
    table, source = Path(out), Path(path)
    if table.exists() and source.exists() and table.samefile(source):
        raise InputError(f"{table} is the file to predict on. Choose another --out.")
    check_file(table, "--out", (".csv",), force)
    model = load_model(run, device=device)
    new = read_unlabelled(
        source,
        task_of(model),
        skip_bad=skip_bad,
        id_column=id_column,
        sheet=sheet,
        encoding=encoding,
        decimal=decimal,
    )
    shares = softmax(logits_of(model, new.inputs, new.task).astype(np.float64), axis=1)
    header = ["sample", "predicted", "probability", *(f"p({name})" for name in model.classes)]
    rows = (
        [name, model.classes[own.argmax()], *(f"{share:.6f}" for share in (own.max(), *own))]
        for name, own in zip(new.names, shares, strict=True)
    )
    write_file(table, csv_bytes(header, rows))
    log.info("Predicted %s sample(s) into %s.", f"{len(shares):,}", table)
    return table
