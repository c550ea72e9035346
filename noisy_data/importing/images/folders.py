"""The images in a folder."""

import os
import re
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from fedsift_base.errors import InputError
from noisy_data.importing.images.decoding import KINDS
from noisy_data.importing.images.dicom import is_dicom
from noisy_data.input_files import reading
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import ShardManifest

MAX_FILES = 2_000_000
# With those that we cannot decode, so that they are named as faults and not passed over.
IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|png|tiff?|bmp|gif|webp|heic|heif|avif|jp2|p[bgp]m|dcm|dicom|nii(\.gz)?"
    r"|ima|svs|svg|psd|dng|cr2|nef)\s*$",
    re.IGNORECASE,
)
LITTER = re.compile(
    r"\..*|~\$.*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|Thumbs\.db|desktop\.ini"
    r"|Icon\r|DICOMDIR",
    re.IGNORECASE | re.DOTALL,
)


def is_image_name(name: str) -> bool:
    return IMAGE_SUFFIX.search(name) is not None


def is_image_file(path: str) -> bool:
    return is_image_name(path) or is_dicom(path)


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
            (images if is_image_file(f"{root}/{file}") else others).append(file)
    if not images:
        raise InputError(f"{root} holds no images ({KINDS}). Check it.")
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
