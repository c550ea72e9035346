"""A user's flip map or transition matrix, matched to a data set's classes."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedsift_base.errors import InputError, suggest
from noisy_data.schema.task import Ints
from noisy_data.synthesis.tables import Row, Table

MAP_HEADERS = (("from", "to"), ("source", "target"), ("true", "given"), ("clean", "noisy"))
ROW_SUM_TOLERANCE = 0.02  # room for rounded entries, such as nine times 0.11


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
        return int(index[1])
    raise table.fault(
        row,
        f"'{cell}' is neither a class name nor an index from 0 to {len(classes) - 1}. "
        f"{suggest(cell, classes)}{hint}",
    )


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def _probability(table: Table, row: Row, cell: str) -> float:
    try:
        value = float(cell.removesuffix("%").replace(",", ".") or 0)
    except ValueError:
        value = -1
    value /= 100 if cell.endswith("%") else 1
    if not 0 <= value <= 1:
        raise table.fault(row, f"'{cell}' is not a probability. Write it like 0.25 or 25%.")
    return value
