"""A published data set's files: downloaded, in a folder, or in a tar archive read in memory."""

import io
import os
import posixpath
import sys
import tarfile
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.timeouts import giving_up_on_silence
from noisy_data.importing.images.decoding import central_square, opened_image
from noisy_data.input_files import read_file, reading
from noisy_data.lazy_images import DiskImages, UnreadableImageError
from noisy_data.schema.task import Images, Ints

MAX_SOURCE_BYTES = 2 * 2**30
MAX_MEMBERS = 500_000
REFETCH = "Fetch the file again."

Remote = tuple[list[str], str, str]
"""A file's addresses, its name and its MD5."""


@dataclass(frozen=True)
class SourceFiles:
    location: Path
    members: dict[str, bytes] | None = None  # an archive's content

    def has(self, name: str) -> bool:
        return (self.location / name).is_file() if self.members is None else name in self.members

    def names_in(self, folder: str) -> list[str]:
        if self.members is None:
            found = (self.location / folder).rglob("*")
            return sorted(path.relative_to(self.location).as_posix() for path in found)
        return sorted(name for name in self.members if name.startswith(f"{folder}/"))

    def read(self, name: str) -> bytes:
        if not self.has(name):
            raise InputError(f"{self.location} has no {name}. Check --source, or fetch it again.")
        if self.members is not None:
            return self.members[name]
        return read_file(self.location / name, MAX_SOURCE_BYTES, "Check --source.")

    def images(self, names: Sequence[str], side: int) -> DiskImages:
        """The named files, as square RGB images."""

        def find(row: int) -> None:
            with reading(self.location / names[row], "Check --source."):
                if not self.has(names[row]):
                    raise UnreadableImageError(f"{self.location / names[row]} is missing")

        def read(row: int) -> Images:
            try:
                with opened_image(io.BytesIO(self.read(names[row]))) as image:
                    return central_square(image, side)
            except UnreadableImageError as error:
                raise UnreadableImageError(f"{self.location / names[row]} {error}") from error

        return DiskImages(np.arange(len(names)), (side, side, 3), read, find, side)


def open_source(source: Path, markers: Sequence[str], usual_names: Sequence[str]) -> SourceFiles:
    """Find the folder or archive that holds one of `markers`: `source`, or a usual name in it."""
    if not source.exists():
        raise InputError(f"--source {source} does not exist.")
    for place in (source, *(source / name for name in usual_names)):
        files = _read_archive(place, markers) if place.is_file() else SourceFiles(place)
        if any(map(files.has, markers)):
            return files
    raise InputError(
        f"--source {source} has no {' or '.join(markers)}. Give {usual_names[0]} or the folder "
        "that holds it."
    )


def _read_archive(path: Path, markers: Sequence[str]) -> SourceFiles:
    members, size = {}, 0
    fix = "Fetch it again, or give the unpacked folder as --source."
    with reading(f"{path} as a whole tar archive", fix), tarfile.open(path) as archive:
        for count, member in enumerate(archive):
            size += member.size
            if size > MAX_SOURCE_BYTES or count >= MAX_MEMBERS:
                limits = f"{MAX_SOURCE_BYTES // 2**30} GiB or {MAX_MEMBERS:,} files"
                raise InputError(f"{path} is over the limit of {limits}. Check --source.")
            if member.isfile() and (file := archive.extractfile(member)):
                members[posixpath.normpath(member.name)] = file.read()
        if archive.fileobj:
            archive.fileobj.read(2**20)  # the compressor's checksum follows the padding
    marked = [name for name in members if posixpath.basename(name) in markers]
    root = posixpath.dirname(min(marked, key=len, default=""))
    prefix = f"{root}/" if root else ""
    inside = {n.removeprefix(prefix): c for n, c in members.items() if n.startswith(prefix)}
    return SourceFiles(path, inside)


def checked_labels(values: object, samples: int, allowed: range, path: Path) -> Ints:
    is_flat_list = isinstance(values, list) and all(isinstance(v, int | float) for v in values)
    labels = np.asarray(values if is_flat_list or isinstance(values, np.ndarray) else []).ravel()
    if len(labels) != samples:
        raise InputError(
            f"{path} has {len(labels):,} labels for {samples:,} images. They must come from the "
            "same data set."
        )
    is_allowed = np.isin(labels, allowed)
    if not is_allowed.all():
        raise InputError(
            f"{path} holds the label {labels[~is_allowed][0]}, but only {allowed[0]} to "
            f"{allowed[-1]} exist. {REFETCH}"
        )
    return labels.astype(np.int64)


def download(dataset: str, files: Iterable[Remote]) -> Path:
    """Return a cache folder that holds `files`. A damaged copy is fetched again."""
    from torchvision.datasets.utils import download_url  # slow to import

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedsift" / dataset
    for urls, name, md5 in files:
        causes = []
        for url in urls:
            try:
                with redirect_stdout(sys.stderr), giving_up_on_silence():
                    download_url(url, cache, name, md5)
                break
            except (OSError, RuntimeError, HTTPException) as error:
                causes.append(f"{url}: {str(error).strip()}")
        else:
            raise InputError(
                f"Could not download {dataset}'s {name} into {cache}. Fetch its files elsewhere "
                f"and pass their folder as --source. The cause: {'; '.join(causes)}"
            )
    return cache
