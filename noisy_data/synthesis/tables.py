"""A small CSV or JSON file of the user's, as rows of text."""

import codecs
import csv
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsift_base.errors import InputError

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
    try:
        path = path.expanduser()  # shells leave a ~ after "=" alone
        with path.open("rb") as file:
            content = file.read(MAX_TABLE_BYTES + 1)
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Check the file in --noise.") from error
    if len(content) > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES // 2**20} MiB for a table.")
    start = content.removeprefix(codecs.BOM_UTF8).lstrip()[:1]
    is_json = path.suffix.lower() == ".json" or start in (b"{", b"[")
    table = _parse_json(path, content) if is_json else parse_csv(path, content)
    if not table.rows:
        raise InputError(f"{path} is empty. Check the file in --noise.")
    return table


def parse_csv(path: Path, content: bytes) -> Table:
    """Drop comments, and empty rows and columns. All rows get the same width."""
    try:
        text = content.decode("utf-8-sig")
        # Beside a tab, a semicolon or a bar, commas are decimal marks.
        readings = (_split(text, separator) for separator in "\t;|, " if separator in text)
        rows = next(filter(_is_mostly_split, readings), None) or _split(text, ",")
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it as CSV in UTF-8.") from error
    width = max((len(row.cells) for row in rows), default=0)
    if width * len(rows) > MAX_TABLE_BYTES:
        raise InputError(f"{path} has over {MAX_TABLE_BYTES:,} cells, the limit for a table.")
    used = [i for i in range(width) if any(row.cells[i : i + 1] not in ((), ("",)) for row in rows)]
    padded = [(row.where, row.cells + ("",) * (width - len(row.cells))) for row in rows]
    return Table(path, tuple(Row(where, tuple(cells[i] for i in used)) for where, cells in padded))


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows = [Row(f"line {reader.line_num}", tuple(map(str.strip, cells))) for cells in reader]
    return [row for row in rows if any(row.cells) and not COMMENT.match(row.cells[0])]


def _is_mostly_split(rows: list[Row]) -> bool:
    return 2 * sum(sum(map(bool, row.cells)) > 1 for row in rows) >= max(len(rows), 1)


def _parse_json(path: Path, content: bytes) -> Table:
    try:
        return _tabulate(path, json.loads(content, object_pairs_hook=_without_repeats))
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}. Correct it.") from error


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
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key '{key}' appears twice")
        fields[key] = value
    return fields
