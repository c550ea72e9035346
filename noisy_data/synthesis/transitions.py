"""A user's flip map or transition matrix: read from CSV or JSON, and matched to the classes."""

import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsift_base.errors import InputError, suggest
from noisy_data.csv_in import SEPARATORS, csv_rows, decode
from noisy_data.input_files import read_file, reading
from noisy_data.schema.task import Ints
from noisy_data.vocabulary import whole_number

MAP_HEADERS = (("from", "to"), ("source", "target"), ("true", "given"), ("clean", "noisy"))
ROW_SUM_TOLERANCE = 0.02  # room for rounded entries, such as nine times 0.11

MAX_TABLE_BYTES = 16 * 2**20
COMMENT = re.compile(r"sep=|#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #REF! or #N/A


@dataclass(frozen=True)
class Row:
    where: str  # "line 3" or "entry 3"
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    path: Path
    rows: tuple[Row, ...]
    sparse: bool = False  # a JSON object of objects, in which what is left out has a meaning

    def fault(self, row: Row, text: str) -> InputError:
        return InputError(f"{self.path}, {row.where}: {text}")


def read_table(path: Path) -> Table:
    fix = "Check the file in --noise."
    with reading(path, fix):
        path = path.expanduser()  # shells leave a ~ after "=" alone
    text = decode(path, read_file(path, MAX_TABLE_BYTES, fix), "utf-8")
    if path.suffix.lower() == ".json" or text.lstrip().startswith(("{", "[")):
        with reading(f"{path} as JSON", "Correct it."):
            table = _tabulate(path, json.loads(text, object_pairs_hook=_without_repeats))
    else:
        table = parse_csv(path, text)
    if not table.rows:
        raise InputError(f"{path} is empty. {fix}")
    return table


def parse_csv(path: Path, text: str) -> Table:
    """Drop comments, and empty rows and columns. All rows get the same width."""
    with reading(path, "Save it as CSV in UTF-8."):
        # A matrix has no header to go by and may be set out with spaces, so the first fit wins.
        splits = (_split(text, separator) for separator in f"{SEPARATORS} " if separator in text)
        rows = next(filter(_is_mostly_split, splits), None) or _split(text, ",")
    if max((len(row.cells) for row in rows), default=0) * len(rows) > MAX_TABLE_BYTES:
        raise InputError(f"{path} has over {MAX_TABLE_BYTES:,} cells, the limit for a table.")
    columns = filter(any, zip_longest(*(row.cells for row in rows), fillvalue=""))
    filled = zip(rows, zip(*columns, strict=True), strict=True)
    return Table(path, tuple(Row(row.where, cells) for row, cells in filled))


def _split(text: str, separator: str) -> list[Row]:
    numbered = enumerate(csv_rows(io.StringIO(text), separator), start=1)
    rows = (Row(f"line {number}", tuple(map(str.strip, cells))) for number, cells in numbered)
    return [row for row in rows if any(row.cells) and not COMMENT.match(row.cells[0])]


def _is_mostly_split(rows: list[Row]) -> bool:
    return 2 * sum(sum(map(bool, row.cells)) > 1 for row in rows) >= max(len(rows), 1)


def _tabulate(path: Path, value: object) -> Table:
    sparse = has_header = False
    if isinstance(value, dict) and value and all(isinstance(v, dict) for v in value.values()):
        columns = list(dict.fromkeys(column for row in value.values() for column in row))
        if len(columns) * len(value) > MAX_TABLE_BYTES:
            raise ValueError("it names too many classes")
        body = [[name, *(row.get(column, 0) for column in columns)] for name, row in value.items()]
        rows, sparse = [["", *columns], *body], True
    elif isinstance(value, dict):
        rows = [[name, *(v if isinstance(v, list) else [v])] for name, v in value.items()]
    elif isinstance(value, list) and all(isinstance(row, list) for row in value):
        rows = value
    elif isinstance(value, list) and all(isinstance(row, dict) for row in value):
        if any(row.keys() != value[0].keys() for row in value):
            raise ValueError("the objects in its list have different keys")
        rows, has_header = [list(value[0]), *([row[k] for k in value[0]] for row in value)], True
    else:
        raise ValueError("expected an object keyed by class, or a list of rows")
    numbered = [
        Row(f"entry {number}" if number else "inner keys", tuple(str(c).strip() for c in cells))
        for number, cells in enumerate(rows, start=0 if sparse or has_header else 1)
    ]
    return Table(path, tuple(numbered), sparse)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key '{repeated[0]}' appears twice")
    return dict(pairs)


def flip_map(table: Table, classes: Sequence[str]) -> Ints:
    """Return the class that each class flips to: itself, if the table leaves it out."""
    targets = np.arange(len(classes))
    seen = set()
    for row in _pairs(table):
        if len(row.cells) != 2 or not all(row.cells):
            raise table.fault(
                row,
                f"expected a class and the class it becomes, but got {list(row.cells)}. "
                "Write two columns, or head them 'from' and 'to'.",
            )
        hint = " A header must say 'from' and 'to'." if row.where == "line 1" else ""
        source, target = (_class_index(table, row, cell, classes, hint) for cell in row.cells)
        if source in seen and targets[source] != target:
            raise table.fault(
                row, f"'{row.cells[0]}' already flips elsewhere. For several, use matrix=FILE."
            )
        seen.add(source)
        targets[source] = target
    if (targets == np.arange(len(classes))).all():
        raise InputError(f"{table.path} flips no class. Add a pair, or use --noise clean.")
    return targets


def _pairs(table: Table) -> Sequence[Row]:
    """The rows below the header, cut to its two columns; without a header, all of them."""
    for number, row in enumerate(table.rows):
        names = [cell.casefold() for cell in row.cells]
        for header in MAP_HEADERS:
            if set(header) <= set(names):
                columns = [names.index(name) for name in header]
                return [
                    Row(below.where, tuple(below.cells[i] for i in columns if i < len(below.cells)))
                    for below in table.rows[number + 1 :]
                ]
    return table.rows


def transition_matrix(table: Table, classes: Sequence[str]) -> NDArray[np.float64]:
    """Return P(given label j | class i) at [i, j]."""
    count = len(classes)
    rows = [row for row in table.rows if table.sparse or not _is_title(row)]
    widths = sorted({len(row.cells) for row in rows})
    fits = len(rows) in (count, count + 1) and widths in ([count], [count + 1])
    if not (table.sparse or fits):
        raise InputError(
            f"{table.path} has {len(rows)} row(s) of {' or '.join(map(str, widths or [0]))} "
            f"cell(s), but the data has {count} classes. Give {count} rows of {count} "
            "probabilities, with or without class names above and beside them."
        )
    first = 1 if table.sparse or widths[0] > count else 0
    if first and len(rows) > count:
        rows = _names_first(rows, classes)
    columns = sources = list(range(count))
    if table.sparse or len(rows) > count:
        header, *rows = rows
        columns = sources = _distinct(table, [(header, c) for c in header.cells[first:]], classes)
    if first:
        sources = _distinct(table, [(row, row.cells[0]) for row in rows], classes)

    matrix = np.eye(count)
    for source, row in zip(sources, rows, strict=True):
        values = np.array([_probability(table, row, cell) for cell in row.cells[first:]])
        if abs(values.sum() - 1) > ROW_SUM_TOLERANCE:
            raise table.fault(
                row,
                f"the row adds up to {values.sum():g}, not 1. A row is a true class, and its "
                "entries are the probabilities of each given label.",
            )
        matrix[source] = 0
        matrix[source, columns] = values / values.sum()
    return matrix


def _is_title(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell]
    return len(filled) == 1 and not re.fullmatch(r"[\d.,% ]+", filled[0])


def _names_first(rows: list[Row], classes: Sequence[str]) -> list[Row]:
    """Bring the column of class names to the front, wherever it stands."""
    names = set(map(_plain, classes))
    for i, heading in enumerate(rows[0].cells):
        is_class = _plain(heading) in names or heading.isdecimal()
        if not is_class and {_plain(row.cells[i]) for row in rows[1:]} == names:
            return [Row(r.where, (r.cells[i], *r.cells[:i], *r.cells[i + 1 :])) for r in rows]
    return rows


def _distinct(table: Table, cells: list[tuple[Row, str]], classes: Sequence[str]) -> list[int]:
    indices = []
    for row, cell in cells:
        index = _class_index(table, row, cell, classes)
        if index in indices:
            raise table.fault(row, f"the class '{cell}' appears twice. Name each class once.")
        indices.append(index)
    return indices


def _class_index(table: Table, row: Row, cell: str, classes: Sequence[str], hint: str = "") -> int:
    names = [_plain(name) for name in classes]
    if _plain(cell) in names:
        return names.index(_plain(cell))
    index = re.fullmatch(r"(\d{1,9})([.,]0+)?", cell)
    if index and int(index[1]) < len(classes):
        moved = [name for at, name in enumerate(names) if name.isdecimal() and int(name) != at]
        if any(int(name) < len(names) for name in moved):
            raise table.fault(
                row,
                f"'{cell}' is not a class. The classes are numbers themselves, so write their "
                f"names, and not their positions. {suggest(cell, classes)}",
            )
        return int(index[1])
    raise table.fault(
        row,
        f"'{cell}' is neither a class name nor an index from 0 to {len(classes) - 1}. "
        f"{suggest(cell, classes)}{hint}",
    )


def _plain(name: str) -> str:
    return whole_number(unicodedata.normalize("NFKC", name).replace("_", " ").casefold())


def _probability(table: Table, row: Row, cell: str) -> float:
    try:
        value = float(cell.removesuffix("%").replace(",", ".") or 0)
    except ValueError:
        value = -1
    value /= 100 if cell.endswith("%") else 1
    if not 0 <= value <= 1:
        raise table.fault(row, f"'{cell}' is not a probability. Write it like 0.25 or 25%.")
    return value
