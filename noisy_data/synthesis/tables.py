"""A small CSV or JSON file of the user's, as rows of text."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from fedsift_base.errors import InputError
from noisy_data.csv_in import SEPARATORS, csv_rows, decode
from noisy_data.input_files import read_file, reading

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
    numbered = enumerate(csv_rows(text, separator), start=1)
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
