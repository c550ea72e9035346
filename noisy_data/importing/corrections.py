"""An audit's table, back from its reviewer."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from noisy_data.csv_out import from_text
from noisy_data.importing.classes import label_fault, relabelled
from noisy_data.importing.listing import FEW, Faults, log, quoted
from noisy_data.importing.mangling import could_become, is_same_number
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.sheet import Sheet, read_sheet
from noisy_data.schema.names import tidy
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Part
from noisy_data.vocabulary import distinct_names, positions_in

INDEX = re.compile(r"[0-9]{1,9}|[1-9][0-9]{0,2}([,.' ][0-9]{3}){1,2}")
NEW_CLASS_ADVICE = "To add a class, list all of them in --classes."


class Corrections:
    """Read before the source is, so that a wrong file is refused at once."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._skip_bad = options.skip_bad
        self._sheet = sheet = read_sheet(path, ReadOptions(encoding=options.encoding), ["index"])
        purpose = "to correct by; --corrections takes the file that `fedsift audit` wrote"
        self._indices = sheet.cells(sheet.require("index", purpose))
        self._labels = _texts(sheet, sheet.require("label", purpose))
        self._samples = _texts(sheet, sheet.find("sample"))
        self._suggested = _texts(sheet, sheet.find("suggested"))
        if not any(self._samples):
            log.warning("Without a 'sample' column, nothing shows that %s is this shard's.", path)

    def apply(self, task: Task, part: Part, names: Sequence[str]) -> tuple[Task, Part]:
        """A class that the audit suggested may be new to this shard: other clients hold it."""
        sheet = self._sheet
        faults = Faults(sheet.path, len(sheet.rows), sheet.where, self._skip_bad)
        indices = self._match(names, faults)
        offered = () if task.fixed_classes else distinct_names(self._suggested)
        new = [name for name, own in _classes_meant(offered, task.classes).items() if own is None]
        known = [*task.classes, *new]
        meant = _classes_meant(self._labels, known)
        first: dict[int, int] = {}
        for row, index in indices.items():
            label = self._labels[row]
            if meant[label] is None and could_become(task.classes[part.labels[index]], label):
                continue  # the label as it was, mangled into a date
            if fault := label_fault(label, meant[label] is not None, known):
                faults.add(row, fault, NEW_CLASS_ADVICE if label else "")
            elif meant[self._labels[first.setdefault(index, row)]] != meant[label]:
                for here, there in ((row, first[index]), (first[index], row)):
                    faults.add(here, f"index {index} has another label in {sheet.where(there)}")

        rows = faults.settle().tolist()
        given = {indices[row]: name for row in rows if (name := meant[self._labels[row]])}
        added = set(given.values()).difference(task.classes)
        classes = distinct_names([*task.classes, *added]) if added else task.classes
        before = relabelled(part.labels, task.classes, classes)
        labels = before.copy()
        labels[list(given)] = positions_in(classes, list(given.values()))
        self._report(int(np.sum(labels != before)))
        return task.model_copy(update={"classes": classes}), replace(part, labels=labels)

    def _match(self, names: Sequence[str], faults: Faults) -> dict[int, int]:
        """Each row's index. Not even --skip-bad takes the table of another shard."""
        indices, strangers = {}, []
        for row, (cell, sample) in enumerate(zip(self._indices, self._samples, strict=True)):
            if not INDEX.fullmatch(tidy(cell)):
                faults.add(row, f"the index {quoted(cell)} is not a whole number from 0")
                continue
            indices[row] = index = int(re.sub(r"\D", "", tidy(cell)))
            where = f"{faults.where(row)}: index {index}"
            if index >= len(names):
                strangers.append(f"{where} is past the shard's {len(names):,} samples")
            elif sample and not could_become(names[index], sample):
                strangers.append(f"{where} is {quoted(names[index])}, not {quoted(sample)}")
        if strangers:
            heading = (
                f"{faults.source} does not fit this shard in {len(strangers):,} row(s). Pass the "
                "shard that was audited, or its source with the same flags. Sort whole rows only."
            )
            raise InputError("\n  - ".join([heading, *strangers[:FEW]]))
        return indices

    def _report(self, changed: int) -> None:
        if changed:
            log.info("Changed %s label%s.", f"{changed:,}", "s" * (changed > 1))
        else:
            log.warning(
                "No label changed. In %s, the 'label' column is the one to edit; 'suggested' is "
                "only advice.",
                self._sheet.path,
            )


def _texts(sheet: Sheet, column: int | None) -> list[str]:
    if column is None:
        return [""] * len(sheet.rows)
    return [from_text(cell) for cell in sheet.cells(column)]


def _classes_meant(labels: Sequence[str], classes: Sequence[str]) -> dict[str, str | None]:
    """By name, or else by value: a spreadsheet turns the class 01 into 1."""
    meant = {}
    for label, position in zip(labels, positions_in(classes, labels), strict=True):
        if label not in meant:
            by_value = (name for name in classes if is_same_number(name, label))
            fits = [classes[position]] if position >= 0 else list(by_value)
            meant[label] = fits[0] if len(fits) == 1 else None
    return meant
