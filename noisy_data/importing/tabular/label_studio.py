"""Label Studio's exports, which have a row for each annotation, as a row for each sample."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.csv_in import TextFile
from noisy_data.importing.cells import Cells
from noisy_data.importing.labels import majority
from noisy_data.importing.tabular.columns import words
from noisy_data.importing.tabular.sheet import IN_MEMORY, Sheet
from noisy_data.importing.tabular.workbooks import cell_text
from noisy_data.input_files import reading
from noisy_data.schema.names import tidy

MARKS = ("id", "annotation_id", "annotator")
BOOKKEEPING = (*MARKS[1:], "created_at", "updated_at", "lead_time", "agreement")
USUAL_ANSWERS = ("choice", "sentiment")  # in its templates

Record = dict[str, Any]


def read_json(text: TextFile) -> Sheet:
    """A list of flat records, as in the JSON-MIN export, or of tasks with their annotations."""
    path, fix = text.path, "Pass Label Studio's JSON export, or a list of flat records."
    answers: dict[str, None] = {}
    with reading(f"{path} as JSON", fix):
        entries = json.loads("".join(text.pieces()))
        if not (entries and isinstance(entries, list) and all(type(e) is dict for e in entries)):
            raise InputError(f"{path} is not a list of records. {fix}")
        numbered = [
            (number, record)
            for number, entry in enumerate(entries, start=1)
            for record in _records(entry, number, answers)
        ]
        names = list(dict.fromkeys(name for _, record in numbered for name in record))
        IN_MEMORY.check(path, rows=len(numbered), cells=len(numbered) * len(names))
        columns = [Cells.of([_text(record.get(name)) for _, record in numbered]) for name in names]
    sheet = Sheet(path, tuple(map(tidy, names)), columns, [number for number, _ in numbered])
    return by_task(replace(sheet, answers=tuple(map(names.index, answers))))


def _records(entry: Record, number: int, answers: dict[str, None]) -> Iterator[Record]:
    """A model's predictions are no labels, and a reviewer's ground truth overrules the rest."""
    if not isinstance(entry.get("data"), dict):
        yield entry
        return
    given = entry.get("annotations") or entry.get("completions") or []
    done = [each for each in given if not each.get("was_cancelled")]
    for annotation in [each for each in done if each.get("ground_truth")] or done or [{}]:
        results = defaultdict(list)
        for result in annotation.get("result", ()):
            if "from_name" in result:
                # The data may hold an older label under the same name.
                name = tidy(result["from_name"])
                name += " (annotated)" * (name in entry["data"])
                results[name].append(result["value"])
                if "choices" in result["value"]:
                    answers[name] = None
        who = annotation.get("completed_by")
        own = entry.get("id", number), annotation.get("id"), who["id"] if type(who) is dict else who
        chosen = {name: _answer(values) for name, values in results.items()}
        yield entry["data"] | chosen | dict(zip(MARKS, own, strict=True))


def _answer(values: list[Record]) -> Any:
    """In the form of the CSV export."""
    if len(values) > 1 or set(values[0]) != {"choices"}:
        return values
    choices = values[0]["choices"]
    return values[0] if len(choices) > 1 else next(iter(choices), None)


def _text(value: Any) -> str:
    text = (
        json.dumps(value, ensure_ascii=False) if type(value) in (list, dict) else cell_text(value)
    )
    return (
        text.replace("\0", "").strip().encode(errors="replace").decode()
    )  # JSON can hold half a character


def by_task(sheet: Sheet) -> Sheet:
    """Where a sample's annotations differ, most votes win. Other tables are left as they are."""
    names = [words(name).replace(" ", "_") for name in sheet.header]
    if sheet.overlong or not set(MARKS) <= set(names):
        return sheet
    IN_MEMORY.check(sheet.path, rows=sheet.size)
    idle = frozenset(place for place, name in enumerate(names) if name in BOOKKEEPING)
    usual = tuple(place for place, name in enumerate(names) if name in USUAL_ANSWERS)
    sheet = replace(sheet, idle=idle, answers=sheet.answers or usual)
    tasks = defaultdict(list)
    for row, task in enumerate(sheet.column("id", "for its tasks")):
        tasks[task or row].append(row)
    if len(tasks) == sheet.size:
        return sheet
    found = f"{sheet.size:,} annotations of {len(tasks):,} samples"
    log.info("%s has %s. Each gets the label with most votes.", sheet.path, found)

    def merged(place: int) -> Cells:
        cells, pick = list(sheet.cells(place)), (lambda own: own[0]) if place in idle else majority
        return Cells.of([pick(tuple(cells[row] for row in rows)) for rows in tasks.values()])

    numbers = [sheet.numbers[rows[0]] for rows in tasks.values()]
    return replace(sheet, columns=list(map(merged, range(len(sheet.header)))), numbers=numbers)
