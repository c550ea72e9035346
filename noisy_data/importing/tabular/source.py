"""A table with a row for each sample and a column for each feature."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.groups import Grouping
from noisy_data.importing.images.folders import is_image_name
from noisy_data.importing.listing import Listing, quoted, some
from noisy_data.importing.options import TABLE_FLAGS, ReadOptions
from noisy_data.importing.tabular.columns import (
    asked_groups,
    groupings,
    header_names,
    id_columns,
    people_columns,
    row_names,
)
from noisy_data.importing.tabular.features import read_features
from noisy_data.importing.tabular.formats import read_sheet
from noisy_data.importing.tabular.label_columns import (
    Labels,
    check_footer,
    find_labels,
    is_label_name,
)
from noisy_data.importing.tabular.sheet import Sheet
from noisy_data.schema.columns import CATEGORY, Column
from noisy_data.schema.input_types import TABLE


@dataclass(frozen=True)
class Wanted:
    """What a reader of labelled samples is told beside the user's flags."""

    site: str | None = None  # the column that names each sample's client
    classes: Sequence[str] = ()  # as far as they are known
    is_test: bool = False


@dataclass(frozen=True)
class Roles:
    """What a labelled table's columns are for, apart from the inputs."""

    sheet: Sheet
    wanted: Wanted
    labels: Labels
    site: int | None
    asked: Sequence[int]  # to group by
    people: Sequence[int]  # which group samples if none were asked for
    ids: Sequence[int]
    rest: Sequence[int]

    def add_to(self, listing: Listing) -> Listing:
        sheet, faults = self.sheet, listing.faults
        check_footer(sheet, self.labels, faults, self.wanted.classes)
        found = groupings(sheet, self.asked, self.people, faults)
        listing = replace(
            listing,
            labels=self.labels.cells,
            sites=None if self.site is None else sheet.cells(self.site),
            groupings=[*found, *listing.groupings],
            column=sheet.column,
        )
        if not self.ids or self.ids[0] in self.asked:
            return listing
        name = quoted(sheet.header[self.ids[0]])
        advice = f"If rows with one {name} may differ, as visits do, pass it as --group-column."
        own = [] if self.ids[0] in self.people else [Grouping(name, lambda: listing.names)]
        return replace(listing, groupings=[*found, *own], ids=listing.names, repeat_advice=advice)


def find_roles(
    sheet: Sheet,
    options: ReadOptions,
    wanted: Wanted,
    inputs: Sequence[int],
    kind: str,
) -> Roles:
    """`inputs` are the columns that are known to be those, and `kind` is their input type."""
    site = None if wanted.site is None else sheet.require(wanted.site, "for --partition")
    asked = asked_groups(sheet, options, wanted.is_test)
    ignored = sheet.places(options.ignore, "--ignore", wanted.is_test)
    free = sheet.others(site, *ignored, *inputs)
    # A flag or a usual name may still make one of these the label.
    ids, people = id_columns(sheet, options, free), people_columns(sheet, free)
    taken = {*ids, *people, *asked}
    labels = find_labels(sheet, options, [n for n in free if n not in (*people, *asked)], kind)
    if both := [place for place in asked if place in labels.places]:
        raise InputError(f"{sheet.named(both)} cannot be both the label and the --group-column.")
    chosen = ids[:1] if options.id_column is not None else []
    ids = [place for place in ids if place not in labels.places or place in chosen]
    people = [place for place in people if place not in labels.places]
    rest = [place for place in free if place not in taken and place not in labels.places]
    return Roles(sheet, wanted, labels, site, asked, people, ids, rest)


def list_table(path: Path, options: ReadOptions, wanted: Wanted, like: Sequence[Column]) -> Listing:
    """With `like`, the features are those columns, whatever else the table holds."""
    options.allow_only(*TABLE_FLAGS, "categorical", source=f"{path}, a table of features")
    sheet = read_sheet(path, options, header_names(options), streamed=True)
    categorical = sheet.places(options.categorical, "--categorical", wanted.is_test)
    kinds = _kinds_of(sheet, like)
    roles = find_roles(sheet, options, wanted, [*kinds, *categorical], kind=TABLE)
    ids = list(dict.fromkeys([*roles.ids, *roles.people, *roles.asked]))
    if not like:
        ignored = sheet.places(options.ignore, "--ignore")
        taken = {*roles.labels.places, roles.site, *ids, *ignored}
        features = _named_features(sheet, sorted({*roles.rest, *categorical} - taken))
        kinds = {place: CATEGORY if place in categorical else None for place in features}
        if answers := [sheet.header[n] for n in features if is_label_name(sheet.header[n])]:
            log.warning("%s would be a feature. If it is a label, --ignore it.", some(answers))
    if ids:
        log.info("Ids, and so not features: %s.", sheet.named(ids))
    listing = _listing(sheet, options, kinds, roles.ids)
    if is_image_name(listing.names[0]):
        log.warning("%s names images. To train on those, pass it as --labels.", path)
    return roles.add_to(listing)


def list_unlabelled_table(path: Path, options: ReadOptions, like: Sequence[Column]) -> Listing:
    sheet = read_sheet(path, options, [column.name for column in like])
    kinds = _kinds_of(sheet, like)
    return _listing(sheet, options, kinds, id_columns(sheet, options, sheet.others(*kinds)))


def _listing(
    sheet: Sheet, options: ReadOptions, kinds: Mapping[int, str | None], ids: Sequence[int]
) -> Listing:
    faults = sheet.faults(options.skip_bad)
    return Listing(
        row_names(sheet, ids), faults, lambda: read_features(sheet, kinds, options, faults)
    )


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
