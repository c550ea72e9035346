"""The images in a folder, and which of them a table's cell means."""

import os
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from fedsift_base.errors import InputError
from noisy_data.input_files import reading
from noisy_data.schema.names import name_key
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import ShardManifest

MAX_FILES = 2_000_000
# With those that we cannot decode, so that they are named as faults and not passed over.
IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|png|tiff?|bmp|gif|webp|heic|heif|avif|jp2|p[bgp]m|dcm|dicom|nii(\.gz)?"
    r"|svs|svg|psd|dng|cr2|nef)\s*$",
    re.IGNORECASE,
)
LITTER = re.compile(
    r"\..*|~\$.*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|Thumbs\.db|desktop\.ini"
    r"|Icon\r",
    re.IGNORECASE | re.DOTALL,
)
ABSOLUTE = re.compile(r"[/\\~]|\w+:[/\\]")
LEADING_ZEROS = re.compile(r"(?<![^/])0+(?=\d+$)")


def is_image_name(name: str) -> bool:
    return IMAGE_SUFFIX.search(name) is not None


def shown(file: str) -> str:
    """A file's name as the same valid text on every system."""
    if file.isascii():
        return file
    return unicodedata.normalize("NFC", os.fsencode(file).decode(errors="backslashreplace"))


def find_files(root: Path) -> tuple[list[str], list[str]]:
    """The images and the other files, at any depth, as paths from `root`."""
    images: list[str] = []
    others: list[str] = []
    with reading(root, "Check it."):
        for count, file in enumerate(_walk(root, "", ())):
            if count == MAX_FILES:
                raise InputError(f"{root} is over the limit of {MAX_FILES:,} files. Use a part.")
            (images if is_image_name(file) else others).append(file)
    if not images:
        raise InputError(f"{root} holds no images (JPEG, PNG, TIFF, BMP, GIF or WebP). Check it.")
    return images, sorted(others)


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    real = folder.resolve()
    is_ours = any((folder / kind.FILE).exists() for kind in (ShardManifest, SceneManifest))
    if is_ours or any(place.is_relative_to(real) for place in above):  # a link that leads back up
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if LITTER.fullmatch(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", (*above, real))
            elif entry.is_file() or not Path(entry).exists():  # a broken link is a missing file
                yield sys.intern(prefix + entry.name)  # as a table's cells are


class FileFinder:
    """Finds only files inside the folder, whatever path a table gives."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self._files = dict.fromkeys(files)
        self._roots = [_parts(str(path)) for path in (root.absolute(), root.resolve())]

    def __call__(self, cell: str) -> list[str]:
        """The files that fit best: none, one, or several if the cell is ambiguous."""
        for file in (cell, cell.replace("\\", "/")):
            if file in self._files:
                return [file]
        parts, suffix = _parts(IMAGE_SUFFIX.sub("", cell)), _suffix(cell)
        for start in range(len(parts)):
            is_above = any(root[-start:] == parts[:start] for root in self._roots)
            if start and not (is_above or ABSOLUTE.match(cell)):
                continue
            tail = "/".join(parts[start:])
            fits = self._by_tail.get(LEADING_ZEROS.sub("", tail), [])
            fits = [file for file in fits if suffix in ("", _suffix(file))]
            whole = [file for file in fits if len(_parts(file)) == len(parts) - start]
            fits = whole if start else whole or fits
            if fits:
                return [file for file in fits if f"/{_stem(file)}".endswith(f"/{tail}")] or fits
        return []

    @cached_property
    def _by_tail(self) -> dict[str, list[str]]:
        """Without suffix, case, and the leading zeros that a spreadsheet takes from an id."""
        index = defaultdict(list)
        for file in sorted(self._files):
            parts = LEADING_ZEROS.sub("", _stem(file)).split("/")
            for start in range(len(parts)):
                index["/".join(parts[start:])].append(file)
        return index


def _parts(path: str) -> list[str]:
    parts = map(name_key, path.replace("\\", "/").split("/"))
    return [part for part in parts if part not in ("", ".", "..")]


def _stem(file: str) -> str:
    return "/".join(_parts(IMAGE_SUFFIX.sub("", shown(file))))


def _suffix(name: str) -> str:
    match = IMAGE_SUFFIX.search(name)
    return match[1].lower().replace("jpeg", "jpg").replace("tiff", "tif") if match else ""
