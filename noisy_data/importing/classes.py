"""The class list: from the user's file, or from the labels themselves."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedsift_base.errors import InputError, suggest
from fedsift_base.events import log
from noisy_data.csv_in import decode, split_rows
from noisy_data.importing.listing import Faults, Listing, quoted, some
from noisy_data.importing.tabular.sheet import ZIP_MARK, Row, collect, read_bytes
from noisy_data.importing.tabular.xlsx import ERROR_CELL, describe_error, workbook_rows
from noisy_data.schema.names import name_key, tidy
from noisy_data.storage.shard import Part
from noisy_data.vocabulary import distinct_names, positions_in

MAX_CLASSES = 10_000
FEW_CLASSES = 20  # so many are believable in a source of any size
MOST_OFFERED = 30
HEADINGS = ("class", "classes", "label", "labels", "name", "class name", "class_name")


def read_classes(path: Path, encoding: str | None) -> tuple[str, ...]:
    """A name on each line, or all on one line with commas between them."""
    content = read_bytes(path)
    if content.startswith(ZIP_MARK):
        with workbook_rows(path, None, lambda row: False) as raw:
            rows, *_ = collect(path, raw)
    else:
        text = decode(path, content, encoding)
        if path.suffix.lower() in (".csv", ".tsv") or len(text.strip().splitlines()) == 1:
            rows, *_ = collect(path, split_rows(path.with_suffix(".csv"), text)[1])
        else:
            rows, *_ = collect(path, ([line] for line in text.splitlines()))
    names = [tidy(name) for name in _one_list(path, rows) if tidy(name)]
    if not 1 <= len(names) <= MAX_CLASSES:
        raise InputError(f"{path} names {len(names):,} classes. List from 1 to {MAX_CLASSES:,}.")
    counts = Counter(map(name_key, names))
    if repeated := [name for name in names if counts[name_key(name)] > 1]:
        raise InputError(f"{path} names a class more than once: {some(repeated)}. Keep one.")
    return tuple(names)


def _one_list(path: Path, rows: list[Row]) -> list[str]:
    filled = [[cell for cell in row if cell] for row in rows if not row[0].startswith("# ")]
    if len(filled) > 1 and any(len(row) > 1 for row in filled):
        raise InputError(f"{path} has several columns. For --classes, keep only the names.")
    names = [name for row in filled for name in row]
    return names[1:] if names and name_key(names[0]) in HEADINGS else names


def label_fault(label: str, is_known: bool, classes: Sequence[str]) -> str | None:
    if not tidy(label):
        return "no label"
    if ERROR_CELL.fullmatch(label):
        return f"the label is {describe_error(label)}"
    if is_known:
        return None
    hint = suggest(label, classes) if len(classes) <= MOST_OFFERED else ""
    return f"{quoted(label)} is not one of the classes. {hint}".rstrip(" .")


def check_labels(listing: Listing, fixed: Sequence[str]) -> None:
    """Add a fault for each label that is empty or not in `fixed`, and each id with two labels."""
    labels, faults = listing.labels, listing.faults
    distinct = list(set(labels))
    is_known = positions_in(fixed, distinct) >= 0 if fixed else [True] * len(distinct)
    wrong = {
        label: fault
        for label, known in zip(distinct, is_known, strict=True)
        if (fault := label_fault(label, known, fixed))
    }
    if not fixed:
        _check_count(distinct_names(set(distinct) - set(wrong)), len(labels), faults)
    for row, label in enumerate(labels):
        if label in wrong:
            faults.add(row, wrong[label])

    counts = Counter(listing.names)
    shared: dict[str, dict[str, list[int]]] = {}
    for row, name in enumerate(listing.names):
        if name and counts[name] > 1 and labels[row] not in wrong:
            shared.setdefault(name, {}).setdefault(name_key(labels[row]), []).append(row)
    for name, by_label in shared.items():
        sides = list(by_label.values())
        for side, rows in enumerate(sides if len(sides) > 1 else ()):
            other = sides[0 if side else 1][0]
            there = f"{quoted(labels[other])} in {faults.where(other)}"
            for row in rows:
                text = f"{quoted(name)} has two labels: {quoted(labels[row])} here, and {there}"
                faults.add(row, text, listing.repeat_advice)


def _check_count(names: Sequence[str], samples: int, faults: Faults) -> None:
    if len(names) > min(MAX_CLASSES, max(FEW_CLASSES, samples / 2)):
        raise InputError(
            f"{faults.source} has {len(names):,} different labels ({some(names, 3)}) for "
            f"{samples:,} samples, so they look like ids or measurements. Check --label-column, "
            f"or list up to {MAX_CLASSES:,} classes in --classes."
        )


def mention_look_alikes(classes: Sequence[str]) -> None:
    """Only the user knows whether 'dog.' is a slip, as 'A-' beside 'A' is not."""
    by_letters: dict[str, list[str]] = {}
    for name in classes:
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))
        by_letters.setdefault(letters.lstrip("0"), []).append(name)
    for names in by_letters.values():
        if len(names) > 1:
            log.warning("%s look alike, and are kept as different classes.", some(names))


def relabelled(part: Part, old: Sequence[str], new: Sequence[str]) -> Part:
    """The part with its labels as positions in the `new` class list."""
    positions = positions_in(new, old)[part.labels]
    if lost := sorted({old[label] for label in part.labels[positions < 0]}):
        raise InputError(f"--classes lacks {some(lost)}, which some samples have. Add that.")
    return replace(part, labels=positions)
