"""The class list: from the user's file, or from the labels themselves."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.csv_in import TextFile, separator_of, split_rows
from noisy_data.importing.labels import MAX_CLASSES
from noisy_data.importing.listing import some
from noisy_data.importing.tabular.formats import is_workbook, opened, workbook_rows
from noisy_data.importing.tabular.rows import trimmed
from noisy_data.importing.tabular.sheet import IN_MEMORY, Row
from noisy_data.schema.names import name_key, tidy
from noisy_data.storage.shard import Part
from noisy_data.vocabulary import positions_in

# Letters and digits, and the marks that change a meaning: -1, A-, <=50K, 1.5.
MEANING = re.compile(r"[^\W_]|[<>=+\u2264\u2265]|^[-\u2212]|[-\u2212]+$|(?<=\d)[.,-](?=\d)")
HEADINGS = ("class", "classes", "label", "labels", "name", "class name", "class_name")


def read_classes(path: Path, encoding: str | None) -> tuple[str, ...]:
    """A name on each line, or all on one line with commas between them."""
    names = [tidy(name) for name in _one_list(path, _rows(path, encoding)) if tidy(name)]
    if not 1 <= len(names) <= MAX_CLASSES:
        raise InputError(f"{path} names {len(names):,} classes. List from 1 to {MAX_CLASSES:,}.")
    counts = Counter(map(name_key, names))
    if repeated := [name for name in names if counts[name_key(name)] > 1]:
        raise InputError(f"{path} names a class more than once: {some(repeated)}. Keep one.")
    return tuple(names)


def _rows(path: Path, encoding: str | None) -> list[Row]:
    with opened(path) as file:
        if is_workbook(mark := file.read(4)):
            with workbook_rows(path, mark, None, lambda row: False) as rows:
                return list(filter(None, map(trimmed, islice(rows, IN_MEMORY.rows))))
        if path.suffix.lower() in (".json", ".parquet"):
            raise InputError(f"{path} is no list of classes. Write one name on each line.")
        IN_MEMORY.check(path, size=path.stat().st_size)
        text = TextFile(path, file, encoding)
        whole = "".join(text.pieces())
        if path.suffix.lower() in (".csv", ".tsv") or len(whole.strip().splitlines()) == 1:
            rows = split_rows(text, separator_of(text))
        else:
            rows = ([line] for line in whole.splitlines())
        return list(filter(None, map(trimmed, islice(rows, IN_MEMORY.rows))))


def _one_list(path: Path, rows: list[Row]) -> list[str]:
    filled = [[cell for cell in row if cell] for row in rows if not row[0].startswith("# ")]
    if len(filled) > 1 and any(len(row) > 1 for row in filled):
        raise InputError(f"{path} has several columns. For --classes, keep only the names.")
    names = [name for row in filled for name in row]
    return names[1:] if names and name_key(names[0]) in HEADINGS else names


def look_of(name: str) -> str:
    """What two names share if they differ only in punctuation, accents or leading zeros."""
    return "".join(MEANING.findall(unicodedata.normalize("NFKD", name).casefold())).lstrip("0")


def mention_look_alikes(classes: Sequence[str]) -> None:
    """Only the user knows whether 'dog.' is a slip."""
    by_look: dict[str, list[str]] = {}
    for name in classes:
        by_look.setdefault(look_of(name), []).append(name)
    for names in by_look.values():
        if len(names) > 1:
            log.warning("%s look alike, and are kept as different classes.", some(names))


def relabelled(part: Part, old: Sequence[str], new: Sequence[str]) -> Part:
    """The part with its labels as positions in the `new` class list."""
    positions = positions_in(new, old)[part.labels]
    if lost := sorted({old[label] for label in part.labels[positions < 0]}):
        raise InputError(f"--classes lacks {some(lost)}, which some samples have. Add that.")
    return replace(part, labels=positions)
