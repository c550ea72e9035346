"""Image files: in a subfolder for each class, beside a table of labels, or without labels."""

import re
from array import array
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.groups import Grouping
from noisy_data.importing.images.decoding import Decoded, read_image, upright_size
from noisy_data.importing.images.dicom import patient_of
from noisy_data.importing.images.folders import find_files, is_image_name, shown
from noisy_data.importing.images.loading import Target, load_images
from noisy_data.importing.images.matching import FileFinder
from noisy_data.importing.images.splits import refuse_splits
from noisy_data.importing.listing import Faults, Listing, quoted, some
from noisy_data.importing.options import IMAGE_FLAGS, TABLE_FLAGS, ReadOptions
from noisy_data.importing.tabular.columns import FILE_NAMES, header_names
from noisy_data.importing.tabular.formats import TABLE_SUFFIXES, read_sheet
from noisy_data.importing.tabular.label_columns import LABEL_NAMES
from noisy_data.importing.tabular.sheet import Row, Sheet
from noisy_data.importing.tabular.source import Wanted, find_roles
from noisy_data.lazy_images import Shape, UnreadableImageError
from noisy_data.schema.input_types import IMAGES
from noisy_data.schema.names import name_key, tidy
from noisy_data.vocabulary import natural_key

NUMBERED = re.compile(r"\d{3}")  # as a PACS names its folders
ROWS_TRIED, NEARLY_AS_MANY = 500, 0.8


def list_unlabelled_images(path: Path, target: Target, skip_bad: bool) -> Listing:
    root, files = path.parent, [path.name]
    if path.is_dir():
        root, (files, others) = path, _sorted_files(path)
        _mention_others(root, others)
    return _listing(root, files, target, _faults(path, files, skip_bad))


def list_class_folders(
    root: Path, options: ReadOptions, target: Target, classes: Collection[str]
) -> Listing:
    files, others = _sorted_files(root)
    tops = sorted({file.partition("/")[0] for file in files if "/" in file})
    tables = [file for file in others if file.lower().endswith(TABLE_SUFFIXES)]
    by_table = "pass a table of labels as --labels" + f", such as {some(tables)}" * bool(tables)
    if not tops:
        raise InputError(f"{root} has no subfolder for each class. Make them, or {by_table}.")
    if not set(map(name_key, tops)) <= set(map(name_key, classes)):
        if len(tops) == 1 and all(file.count("/") > 1 for file in files):
            log.warning("Taking the classes from the subfolders of %s.", root / tops[0])
            return list_class_folders(root / tops[0], options, target, classes)
        has_table_beside = len(tops) == 1 and any("/" not in table for table in tables)
        has_index = any((folder / "DICOMDIR").exists() for folder in (root, root / ".."))
        if has_index and all(map(NUMBERED.search, tops)):
            raise InputError(
                f"Beside a DICOMDIR, the subfolders of {root} ({some(tops)}) look like patients. "
                "Pass a table of labels as --labels. If they are classes, list them in --classes."
            )
        refuse_splits(root, files, by_table)
        if has_table_beside:
            raise InputError(
                f"The subfolders of {root} ({some(tops)}) do not look like classes. Pass the one "
                f"that holds a subfolder for each class, or {by_table}. If they are classes, "
                "list them in --classes."
            )
    options.allow_only(*IMAGE_FLAGS, source=f"{root} without --labels")
    _mention_others(root, others)
    faults = _faults(root, files, options.skip_bad)
    labels = [shown(file.partition("/")[0]) if "/" in file else "" for file in files]
    return replace(_listing(root, files, target, faults), labels=labels, has_cells=False)


def list_labelled_images(
    root: Path, table: Path, options: ReadOptions, target: Target, wanted: Wanted
) -> Listing:
    options.allow_only(*IMAGE_FLAGS, *TABLE_FLAGS, "labels", source="images")
    present, _ = find_files(root)
    find = FileFinder(root, present)
    expected = header_names(options)

    def is_data(row: Row) -> bool:
        """--label-column may name a value in the first row, as a usual name does not."""
        words = {name_key(name) for name in expected if not name.strip().isdigit()}
        is_headed = not words.isdisjoint(map(name_key, row))
        if not is_headed and all(cell.isdigit() for cell in row[1:]) and row[0].isidentifier():
            return bool(find(row[0]))  # file,0,1,2 heads a column for each class
        return any(map(is_image_name, row)) or (not is_headed and any(map(find, row)))

    sheet = read_sheet(table, options, expected, is_data)
    column = _file_column(root, sheet, options, find)
    roles = find_roles(sheet, replace(options, id_column=None), wanted, [column], IMAGES)
    labels = list(roles.labels.cells)

    faults, files = sheet.faults(options.skip_bad), []
    for row, cell in enumerate(sheet.cells(column)):
        fits = find(cell)
        files.append(fits[0] if len(fits) == 1 else "")
        if not fits:
            faults.add(row, f"{quoted(cell)} is missing from {root}" if cell else "no file name")
        elif len(fits) > 1:
            faults.add(row, f"{quoted(cell)} may be {some(fits)}", "Give such a file's full path.")
    if unlisted := sorted(map(shown, set(present).difference(files))):
        count = f"{len(unlisted):,} image(s) in {root}"
        log.warning("%s have no row in %s, and are not read: %s.", count, table, some(unlisted))
    _leave_out_repeats(files, labels, faults)
    listing = replace(roles, ids=()).add_to(_listing(root, files, target, faults, named=True))
    return replace(listing, ids=listing.names)


def _sorted_files(root: Path) -> tuple[list[str], list[str]]:
    files, others = find_files(root)
    return sorted(files, key=lambda file: natural_key(shown(file))), others


def _mention_others(root: Path, others: Sequence[str]) -> None:
    if others:
        log.warning("Not images by their names, and so not read in %s: %s.", root, some(others))


def _faults(source: Path, files: Sequence[str], skip_bad: bool) -> Faults:
    return Faults(source, len(files), lambda row: quoted(shown(files[row])), skip_bad)


def _listing(
    root: Path, files: Sequence[str], target: Target, faults: Faults, named: bool = False
) -> Listing:
    """A row without a file has "". With `named`, a fault must name the file as well as the row."""
    names = list(map(shown, files))
    rows = array("q", (row for row, file in enumerate(files) if file))

    def size_of(row: int) -> tuple[int, int] | None:
        return upright_size(f"{root}/{files[row]}")

    def read(row: int, shape: Shape) -> Decoded:
        try:
            return read_image(f"{root}/{files[row]}", shape, target.crop, target.keeps_photos)
        except UnreadableImageError as error:
            subject = quoted(names[row]) if named else "the file"
            raise UnreadableImageError(f"{subject} {error}") from error

    def patients() -> list[str]:
        return [file and patient_of(f"{root}/{file}") for file in files]

    load = partial(load_images, rows, size_of, read, target, faults)
    by_patient = Grouping("DICOM Patient ID", patients, is_person=True)
    return Listing(names, faults, load, groupings=[by_patient])


def _file_column(root: Path, sheet: Sheet, options: ReadOptions, find: FileFinder) -> int:
    """The column that names the most files."""
    places = sheet.others()
    if options.id_column is not None:
        places = [sheet.require(options.id_column, "for --id-column")]
    tried = np.arange(0, sheet.size, -(-sheet.size // ROWS_TRIED))
    found, looks, scores = {}, {}, {}
    for place in places:
        name, cells = sheet.header[place].casefold(), list(sheet.cells(place).take(tried))
        found[place] = [fits[0] for cell in dict.fromkeys(cells) if (fits := find(cell))]
        # A count of rows may fit files that are named 1.png and 2.png.
        looks[place] = any(map(is_image_name, cells)), name in FILE_NAMES and any(cells)
        if found[place]:
            scores[place] = (*looks[place], name != "", len(found[place]))
    if not scores:
        first = [sheet.cells(place)[0] for place in range(len(sheet.header))]
        raise InputError(
            f"No row of {sheet.path} names an image in {root}. Its first holds {some(first)}. "
            "Check PATH, --labels and --id-column."
        )
    *kind, most = max(scores.values())
    labels = {name_key(options.label_column or ""), *chain(*LABEL_NAMES)}
    # A missing file or two must not hand the choice to a count of rows.
    best = [
        place
        for place, (*own, count) in sorted(scores.items(), key=lambda item: -item[1][-1])
        if own == kind
        and count >= most * (1 if sheet.header[place].casefold() in labels else NEARLY_AS_MANY)
    ]
    if any(found[place] != found[best[0]] for place in best):
        names = some([sheet.header[place] for place in best])
        raise InputError(f"In {sheet.path}, {names} all name images. Choose one with --id-column.")
    likelier = max(looks, key=looks.__getitem__)
    is_count = all(tidy(cell).isdigit() for cell in sheet.cells(best[0]).take(tried) if cell)
    if is_count and looks[likelier] > looks[best[0]]:
        count, files = (quoted(sheet.header[place]) for place in (best[0], likelier))
        raise InputError(
            f"In {sheet.path}, {files} looks like file names, but {root} has no such file as "
            f"{quoted(sheet.cells(likelier)[0])}. The numbers under {count} fit its files, but may "
            f"be a mere count. Correct {files}, or if the files are named by {count}, pass that "
            "as --id-column."
        )
    return best[0]


def _leave_out_repeats(files: Sequence[str], labels: Sequence[str], faults: Faults) -> None:
    first: dict[str, int] = {}
    repeats = []
    for row, file in enumerate(files):
        earlier = first.setdefault(file, row)
        if file and earlier != row and name_key(labels[earlier]) == name_key(labels[row]):
            faults.add_repeat(row)
            repeats.append(faults.where(row))
    if repeats:
        log.warning("A file listed again with the same label counts once: %s.", some(repeats))
