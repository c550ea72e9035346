"""A table with a row for each sample and a column for each feature."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.images.folders import is_image_name
from noisy_data.importing.listing import Listing, quoted, some
from noisy_data.importing.options import TABLE_FLAGS, ReadOptions
from noisy_data.importing.tabular.columns import (
    header_names,
    id_columns,
    is_label_name,
    label_column,
)
from noisy_data.importing.tabular.features import read_features
from noisy_data.importing.tabular.sheet import Sheet, read_sheet
from noisy_data.schema.columns import CATEGORY, Column


def list_table(
    path: Path, options: ReadOptions, group: str | None = None, like: Sequence[Column] = ()
) -> Listing:
    """With `like`, the features are those columns, whatever else the table holds."""
    options.allow_only(*TABLE_FLAGS, "ignore", "categorical", source=f"{path}, a table of features")
    sheet = read_sheet(path, options, header_names(options))
    label = label_column(sheet, options)
    client = None if group is None else sheet.require(group, "for --partition")
    ignored = named_columns(sheet, options.ignore, "--ignore", may_lack=bool(like))
    categorical = named_columns(sheet, options.categorical, "--categorical", may_lack=bool(like))
    kinds = _kinds_of(sheet, like)
    taken = {label, client, *ignored, *kinds}
    free = [place for place in range(len(sheet.header)) if place not in taken]
    ids = id_columns(sheet, options, [place for place in free if place not in categorical])
    if not like:
        features = _named_features(sheet, [place for place in free if place not in ids])
        kinds = {place: CATEGORY if place in categorical else None for place in features}
        if answers := [sheet.header[n] for n in features if is_label_name(sheet.header[n])]:
            log.warning("%s would be a feature. If it is a label, --ignore it.", some(answers))
    if ids:
        log.info("Ids, and so not features: %s.", some([sheet.header[place] for place in ids]))
    listing = _listing(sheet, options, kinds, ids)
    if is_image_name(listing.names[0]):
        log.warning("%s names images. To train on those, pass it as --labels.", path)
    return with_labels(listing, sheet, label, client, ids)


def with_labels(
    listing: Listing, sheet: Sheet, label: int, client: int | None, ids: Sequence[int]
) -> Listing:
    advice = f"If rows may share a {quoted(sheet.header[ids[0]])}, --ignore it." if ids else ""
    groups = None if client is None else sheet.cells(client)
    labels = sheet.cells(label)
    return replace(listing, labels=labels, groups=groups, column=sheet.column, repeat_advice=advice)


def list_unlabelled_table(path: Path, options: ReadOptions, like: Sequence[Column]) -> Listing:
    sheet = read_sheet(path, options, [column.name for column in like])
    kinds = _kinds_of(sheet, like)
    free = [place for place in range(len(sheet.header)) if place not in kinds]
    return _listing(sheet, options, kinds, id_columns(sheet, options, free))


def _listing(
    sheet: Sheet, options: ReadOptions, kinds: Mapping[int, str | None], ids: Sequence[int]
) -> Listing:
    names = row_names(sheet, ids)
    faults = sheet.faults(options.skip_bad)
    return Listing(names, faults, lambda: read_features(sheet, kinds, options.decimal, faults))


def row_names(sheet: Sheet, ids: Sequence[int]) -> list[str]:
    numbers = [str(row) for row in range(1, len(sheet.rows) + 1)]
    if not ids:
        return numbers
    return [cell or f"row {row}" for cell, row in zip(sheet.cells(ids[0]), numbers, strict=True)]


def named_columns(sheet: Sheet, entries: Sequence[str], flag: str, may_lack: bool) -> list[int]:
    """An entry is one column's name, or several with commas between them."""
    return [
        sheet.require(name, f"for {flag}")
        for entry in entries
        for name in ([entry] if sheet.find(entry) is not None else entry.split(","))
        if not may_lack or sheet.find(name) is not None
    ]


def _kinds_of(sheet: Sheet, like: Sequence[Column]) -> dict[int, str | None]:
    places = {column.name: sheet.find(column.name) for column in like}
    if missing := [name for name, place in places.items() if place is None]:
        raise InputError(
            f"{sheet.path} lacks {some(missing, 30)}, which the training data has. Add or rename "
            f"the column. {sheet.offer()}"
        )
    return {place: column.kind for column in like if (place := places[column.name]) is not None}


def _named_features(sheet: Sheet, places: Sequence[int]) -> list[int]:
    for place in places:
        if not sheet.header[place] and any(sheet.cells(place)):
            raise InputError(f"Column {place + 1} of {sheet.path} has no name. Give it one.")
    named = [place for place in places if sheet.header[place]]
    if not named:
        raise InputError(
            f"{sheet.path} has no feature beside its label and ids. If it labels images, pass "
            "their folder as PATH, and this table as --labels."
        )
    name, count = Counter(sheet.header[place].casefold() for place in named).most_common(1)[0]
    if count > 1:
        raise InputError(f"{sheet.path} has {count} columns {quoted(name)}. Rename them.")
    return named
