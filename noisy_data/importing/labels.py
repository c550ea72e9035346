"""What a label cell means: one class, no value, a tied vote, or several classes."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from fedsift_base.errors import InputError, suggest
from fedsift_base.events import log
from noisy_data.importing.cells import MOST_COUNTED, Cells
from noisy_data.importing.listing import MOST_NAMED, Faults, Listing, quoted, some
from noisy_data.importing.tabular.numbers import NO_VALUE, readings
from noisy_data.importing.tabular.workbooks import ERROR_CELL, describe_error
from noisy_data.schema.names import name_key, tidy
from noisy_data.vocabulary import distinct_names, respellings

MAX_CLASSES = 10_000
FEW_CLASSES = 20  # so many are believable in a source of any size
MOST_OFFERED = 30
NO_LABEL = NO_VALUE | {"unlabeled", "unlabelled", "undefined", "??", "???", "---"}
MAYBE_CLASSES = frozenset(
    {"na", "none", "missing", "unknown", "undefined"}
)  # but not among numbers
SIGNS = frozenset({"-", "--", "---", "\u2013", "\u2014"})  # classes beside +
FAULT = "\0"  # begins a cell that says why several columns or rows give no label
TIED = f"{FAULT}the annotators are tied between "
QUOTED_LIST = re.compile(r"""(\{"choices": *)?[\[({] *["'].*["'] *, *["'].*["'] *[\])}]\}?""")
REGIONS = re.compile(r'\[\{".*\}\]', re.DOTALL)
LIST_IT = "If such a label is a class, list all the classes in --classes."
BREAK_TIES = "Add a vote, or name one annotator's column with --label-column."


def majority(votes: tuple[str, ...]) -> str:
    """The cell with most votes. An empty one, or one such as n/a, is no vote."""
    if len(set(votes)) == 1:
        return votes[0]
    spelt, absent = respellings(votes), without_value(votes, ())
    cast = {vote: spelt.get(vote, vote) for vote in votes if vote not in absent}
    counts = Counter(name_key(cast[vote]) for vote in votes if vote in cast)
    most = max(counts.values(), default=0)
    best = distinct_names(name for name in cast.values() if counts[name_key(name)] == most)
    return TIED + some(best) if len(best) > 1 else "".join(best)


def several(names: Sequence[str]) -> str:
    """The cell of a sample that is marked with each of these classes."""
    return json.dumps(names, ensure_ascii=False) if len(names) > 1 else "".join(names)


def without_value(labels: Collection[str], classes: Collection[str]) -> set[str]:
    """The labels that say there is none, apart from those that are known `classes`."""
    keys = {label: name_key(label) for label in labels}
    marks = NO_LABEL - set(map(name_key, classes))
    rest = set(keys.values()) - NO_LABEL
    if not rest or any(readings(key) == (None, None) for key in rest):
        marks -= MAYBE_CLASSES
    if any(set(key) == {"+"} for key in rest):
        marks -= SIGNS
    return {label for label, key in keys.items() if key in marks}


def label_fault(label: str, is_known: bool, classes: Sequence[str]) -> str | None:
    if not tidy(label):
        return "no label"
    if ERROR_CELL.fullmatch(label):
        return f"the label is {describe_error(label)}"
    if label.startswith(FAULT):
        return label.removeprefix(FAULT)
    if is_known:
        return None
    hint = suggest(label, classes) if len(classes) <= MOST_OFFERED else ""
    return f"{quoted(label)} is not one of the classes. {hint}".rstrip(" .")


def checked_labels(listing: Listing, fixed: Sequence[str], trained: Sequence[str] = ()) -> Listing:
    """Add a fault for each cell that is not one class, and for each id with two labels.

    Args:
        fixed: The only classes allowed, if there is such a list.
        trained: The training data's classes, if this is test data.
    """
    labels, faults, classes = Cells.of(listing.labels), listing.faults, fixed or trained
    counts = labels.counts()
    if len(counts) > MOST_COUNTED:
        raise _too_many(faults, f"over {MOST_COUNTED:,}", list(counts), len(labels))
    if listing.has_cells and (spelt := respellings(counts, classes)):
        labels = labels.replaced(spelt)
        counts = labels.counts()
    known = set(map(name_key, classes))
    absent = without_value(counts, classes) if listing.has_cells else set()
    marks = (label for label in absent if tidy(label) and not ERROR_CELL.fullmatch(label))
    wrong = {label: f"no label, but {quoted(label)}" for label in marks}
    faults.add_cells(labels, wrong, LIST_IT)
    rest = [label for label in counts if label not in wrong]
    if listing.has_cells:
        wrong |= _check_several(labels, rest, known, classes, faults)
    others = {
        label: fault
        for label in rest
        if label not in wrong
        and (fault := label_fault(label, not fixed or name_key(label) in known, fixed))
    }
    faults.add_cells(labels, others, BREAK_TIES * any(each.startswith(TIED) for each in others))
    wrong |= others
    names = distinct_names(label for label in counts if label not in wrong)
    if not fixed and len(names) > min(MAX_CLASSES, max(FEW_CLASSES, len(labels) / 2)):
        raise _too_many(faults, f"{len(names):,}", names, len(labels))
    if listing.has_cells and "na" in set(map(name_key, names)) - known:
        log.warning("The label 'NA' is kept as a class. If it means none, empty those cells.")
    if listing.ids is not None:
        _check_ids(Cells.of(listing.ids), labels, wrong, listing)
    return replace(listing, labels=labels)


def _too_many(faults: Faults, count: str, names: Sequence[str], samples: int) -> InputError:
    return InputError(
        f"{faults.source} has {count} different labels ({some(names, 3)}) for {samples:,} "
        "samples, so they look like ids or measurements. Check --label-column, or list up to "
        f"{MAX_CLASSES:,} classes in --classes."
    )


def _check_several(
    cells: Cells, labels: list[str], known: set[str], classes: Sequence[str], faults: Faults
) -> dict[str, str]:
    found = [each for each in _lists(labels, classes) if name_key(each) not in known]
    if found and not faults.skip_bad:
        rows = np.flatnonzero(cells.array(set(found).__contains__, bool))
        raise InputError(
            f"{faults.source} gives {len(rows):,} sample(s) several labels, as in "
            f"{faults.where(rows[0])}: {quoted(cells[rows[0]])}. A model learns one class for each "
            "sample. Make a column with the main label, or one with yes and no for each finding, "
            f"and name it with --label-column; or leave such rows out with --skip-bad. {LIST_IT}"
        )
    wrong = {label: f"{quoted(label)} is several labels" for label in found}
    faults.add_cells(cells, wrong)
    return wrong


def _lists(labels: list[str], classes: Sequence[str]) -> set[str]:
    """A bar or a semicolon suggests a list. After other marks, every part must be a label too."""
    found = {each for each in labels if QUOTED_LIST.fullmatch(each) or REGIONS.fullmatch(each)}
    plain = {label: name_key(label).strip("[]{}") for label in labels if FAULT not in label}
    alone = {*plain.values(), *map(name_key, classes)} - {""}
    for mark in "|;,+&/ ":
        split = {
            label: parts
            for label, text in plain.items()
            if len(set(parts := [part.strip() for part in text.split(mark)])) > 1
        }
        if mark in "|;":  # in animal|cat and animal|dog, no part stands alone or changes its place
            firsts = {parts[0] for parts in split.values()}
            every = {part for parts in split.values() for part in parts}
            later = {part for parts in split.values() for part in parts[1:]}
            found |= set(split) if every & alone or firsts & later else set()
        else:
            joined = {label for label, parts in split.items() if alone.issuperset(parts)}
            # Among many classes, an apple pie may well stand beside an apple and a pie.
            found |= joined if mark != " " or 3 * len(joined) >= len(plain) else set()
    return found


def _check_ids(ids: Cells, labels: Cells, wrong: Collection[str], listing: Listing) -> None:
    if ids.count_different() == len(ids):
        return
    keys, faults = ids.array(hash, np.int64), listing.faults
    codes: dict[str, int] = {}
    kinds = labels.array(
        lambda label: -1 if label in wrong else codes.setdefault(name_key(label), len(codes)),
        np.int32,
    )
    kinds[keys == hash("")] = -1
    order = np.lexsort((kinds, keys))
    order = order[kinds[order] >= 0]
    clashes = (np.diff(keys[order]) == 0) & (np.diff(kinds[order]) != 0)
    rows = np.flatnonzero(np.isin(keys, keys[order[1:][clashes]]) & (kinds >= 0))
    named = rows[np.isin(keys[rows], keys[rows[:MOST_NAMED]])]
    given = dict(zip(named.tolist(), labels.take(named), strict=True))
    shared: dict[str, dict[int, list[int]]] = {}
    for row, name in zip(given, ids.take(named), strict=True):
        shared.setdefault(name, {}).setdefault(kinds[row], []).append(row)
    for name, by_label in shared.items():
        sides = list(by_label.values())
        for side, own in enumerate(sides):
            other = sides[0 if side else 1][0]
            there = f"{quoted(given[other])} in {faults.where(other)}"
            for row in own:
                text = f"{quoted(name)} has two labels: {quoted(given[row])} here, and {there}"
                faults.add(row, text, listing.repeat_advice)
    faults.add_unnamed(rows)
