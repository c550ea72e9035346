"""What a review ends with: a corrected shard, and a record of the changes."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fedsift.api.shards import import_data
from fedsift.reviewing.session import Session, is_change
from fedsift_base.errors import InputError
from fedsift_base.events import log
from fedsift_base.files import write_errors, write_file
from noisy_data.csv_out import csv_bytes
from noisy_data.storage.shard import Shard

CHANGES = "changes.csv"


def corrected_folder(out: Path, shard: Shard) -> Path:
    """It has the original's name, which is its client's."""
    original = shard.folder.resolve()
    corrected = out / original.name
    if out.resolve().is_relative_to(original) or original.is_relative_to(corrected.resolve()):
        raise InputError(
            f"A review in {out} would write into {shard.folder}, which it never edits. "
            "Choose another --out."
        )
    return corrected


def write_results(session: Session, out: Path) -> None:
    names, classes, shard = session.findings.names, session.classes, session.shard
    changes = [
        (each.index, names[each.index], each.was, each.label, each.time)
        for each in session.decisions
        if each.index is not None and is_change(each)
    ]
    write_file(out / CHANGES, csv_bytes(("index", "sample", "was", "label", "time"), changes))
    # An import needs a row, and takes a class that is new to the shard only if it is `suggested`.
    rows = np.flatnonzero(session.labels != session.given).tolist() or [0]
    table = [(row, names[row], *[classes[session.labels[row]]] * 2) for row in rows]
    with write_errors(out), tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch, _quietly():
        corrections = Path(scratch, "corrections.csv")
        corrections.write_bytes(csv_bytes(("index", "sample", "label", "suggested"), table))
        corrected = corrected_folder(out, shard)
        import_data(shard.folder, corrections=corrections, out=corrected, force=True)


@contextmanager
def _quietly() -> Iterator[None]:
    """The import would give advice on a file that the reviewer never sees."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
