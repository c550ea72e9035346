"""Which image a table's cell means."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from noisy_data.importing.images.folders import IMAGE_SUFFIX, shown
from noisy_data.schema.names import name_key

ABSOLUTE = re.compile(r"[/\\~]|\w+:[/\\]")
ADDRESS = re.compile(r"^.*/local-files/\?d=")  # Label Studio's, of a file on its server
UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")  # which it gives an uploaded file
LEADING_ZEROS = re.compile(r"(?<![^/])0+(?=\d+$)")


class FileFinder:
    """Finds only files inside the folder, whatever path a table gives."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self._files = dict.fromkeys(files)
        self._roots = [_parts(str(path)) for path in (root.absolute(), root.resolve())]

    def __call__(self, cell: str) -> list[str]:
        """The files that fit best: none, one, or several if the cell is ambiguous."""
        if fits := self._find(cell):
            return fits
        address = unquote(ADDRESS.sub("/", cell).partition("?")[0])
        original = UPLOAD_PREFIX.sub("", address)
        fits = self._find(address) or self._find(original)
        return fits or self._by_upload.get(_uploaded(original), []) * (original != address)

    @cached_property
    def _by_upload(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in sorted(self._files):
            index[_uploaded(shown(file))].append(file)
        return index

    def _find(self, cell: str) -> list[str]:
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


def _uploaded(path: str) -> str:
    """Label Studio keeps only a file's own name, with _ for a space and no other marks."""
    return re.sub(r"[^-\w.]", "", name_key(path.rpartition("/")[2]).replace(" ", "_"))


def _parts(path: str) -> list[str]:
    parts = map(name_key, path.replace("\\", "/").split("/"))
    return [part for part in parts if part not in ("", ".", "..")]


def _stem(file: str) -> str:
    return "/".join(_parts(IMAGE_SUFFIX.sub("", shown(file))))


def _suffix(name: str) -> str:
    match = IMAGE_SUFFIX.search(name)
    return match[1].lower().replace("jpeg", "jpg").replace("tiff", "tif") if match else ""
