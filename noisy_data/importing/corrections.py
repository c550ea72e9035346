"""An audit's table, back from its reviewer, whose spreadsheet may have reformatted it."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.csv_out import from_text
from noisy_data.importing.classes import relabelled
from noisy_data.importing.labels import label_fault
from noisy_data.importing.listing import FEW, Faults, quoted
from noisy_data.importing.options import ReadOptions
from noisy_data.importing.tabular.formats import read_sheet
from noisy_data.importing.tabular.numbers import readings
from noisy_data.importing.tabular.sheet import Sheet
from noisy_data.schema.names import name_key, tidy
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Part
from noisy_data.vocabulary import distinct_names, positions_in

INDEX = re.compile(r"[0-9]{1,9}|[1-9][0-9]{0,2}([,.' ][0-9]{3}){1,2}")
NEW_CLASS_ADVICE = "To add a class, list all of them in --classes."
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
TIME_WORDS = ("t", "am", "pm")
TOKEN = re.compile(r"[0-9]{1,4}|[a-z]+|[^\s./:,-]")
SCIENTIFIC = re.compile(r"\d[.,]?(\d*)e\+\d+")
FEWEST_DIGITS, MOST_DIGITS = 3, 15  # that a spreadsheet shows of a number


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
        faults = Faults(sheet.path, sheet.size, sheet.where, self._skip_bad)
        indices = self._match(list(names), faults)
        offered = () if task.fixed_classes else distinct_names(self._suggested)
        new = [name for name, own in _classes_meant(offered, task.classes).items() if own is None]
        known = [*task.classes, *new]
        meant = _classes_meant(self._labels, known)
        first: dict[int, int] = {}
        for row, index in indices.items():
            label = self._labels[row]
            if meant[label] is None and may_be_reformatted(task.classes[part.labels[index]], label):
                continue  # the label as it was, reformatted as a date
            if fault := label_fault(label, meant[label] is not None, known):
                faults.add(row, fault, NEW_CLASS_ADVICE if label else "")
            elif meant[self._labels[first.setdefault(index, row)]] != meant[label]:
                for here, there in ((row, first[index]), (first[index], row)):
                    faults.add(here, f"index {index} has another label in {sheet.where(there)}")

        rows = faults.settle().tolist()
        given = {indices[row]: name for row in rows if (name := meant[self._labels[row]])}
        added = set(given.values()).difference(task.classes)
        classes = distinct_names([*task.classes, *added]) if added else task.classes
        before = relabelled(part, task.classes, classes).labels
        labels = before.copy()
        labels[list(given)] = positions_in(classes, list(given.values()))
        self._report(int(np.sum(labels != before)))
        return task.model_copy(update={"classes": classes}), replace(part, labels=labels)

    def _match(self, names: Sequence[str], faults: Faults) -> dict[int, int]:
        """Each row's index. Not even --skip-bad takes the table of another shard."""
        indices, mismatches = {}, []
        for row, (cell, sample) in enumerate(zip(self._indices, self._samples, strict=True)):
            if not INDEX.fullmatch(tidy(cell)):
                faults.add(row, f"the index {quoted(cell)} is not a whole number from 0")
                continue
            indices[row] = index = int(re.sub(r"\D", "", tidy(cell)))
            where = f"{faults.where(row)}: index {index}"
            if index >= len(names):
                mismatches.append(f"{where} is past the shard's {len(names):,} samples")
            elif sample and not may_be_reformatted(names[index], sample):
                mismatches.append(f"{where} is {quoted(names[index])}, not {quoted(sample)}")
        if mismatches:
            heading = (
                f"{faults.source} does not fit this shard in {len(mismatches):,} row(s). Pass the "
                "shard that was audited, or its source with the same flags. Sort whole rows only."
            )
            raise InputError("\n  - ".join([heading, *mismatches[:FEW]]), problems=mismatches)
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
        return [""] * sheet.size
    return [from_text(cell) for cell in sheet.cells(column)]


def _classes_meant(labels: Sequence[str], classes: Sequence[str]) -> dict[str, str | None]:
    """By name, or else by value: a spreadsheet turns the class 01 into 1."""
    meant = {}
    for label, position in zip(labels, positions_in(classes, labels), strict=True):
        if label not in meant:
            by_value = (name for name in classes if _is_same_number(name, label))
            fits = [classes[position]] if position >= 0 else list(by_value)
            meant[label] = fits[0] if len(fits) == 1 else None
    return meant


def may_be_reformatted(original: str, cell: str) -> bool:
    """Whether a spreadsheet can have made `cell` of `original`."""
    original, cell = name_key(original), name_key(cell)
    if cell == original or _is_same_number(original, cell):
        return True
    if "?" in cell and cell.encode("ascii", "replace") == original.encode("ascii", "replace"):
        return True  # saved in an encoding that lacks its letters
    before, after = _date_parts(original), _date_parts(cell)
    return len(before) > 1 and set(before) <= set(after)


def _is_same_number(original: str, cell: str) -> bool:
    short = SCIENTIFIC.fullmatch(cell.lower())
    digits = min(max(len(short[1]) + 1, FEWEST_DIGITS), MOST_DIGITS) if short else MOST_DIGITS
    return any(
        math.isclose(before, after, rel_tol=10.0 ** (1 - digits))
        for before in readings(original)
        for after in readings(cell)
        if before is not None and after is not None
    )


def _date_parts(text: str) -> list[int]:
    """Its days, months and two-digit years, or none if it is no date."""
    if text.isdigit():
        return []
    parts = []
    for token in TOKEN.findall(text):
        if token.isascii() and token.isdigit():
            parts.append(int(token) % 100 if 1900 <= int(token) < 2100 else int(token))
        elif token[:3] in MONTHS:
            parts.append(MONTHS.index(token[:3]) + 1)
        elif token not in TIME_WORDS:
            return []
    return parts
