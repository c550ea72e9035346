"""A source's files by name, from a folder or from a tar archive. Nothing is unpacked to disk."""

import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedsift_base.errors import InputError

MAX_BUNDLE_BYTES = 2 * 2**30
MAX_MEMBERS = 500_000
REFETCH = "Fetch the file again."


@dataclass(frozen=True)
class Bundle:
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
        path = self.location / name
        try:
            if path.stat().st_size > MAX_BUNDLE_BYTES:
                raise _too_large(path)
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check --source.") from error


def open_bundle(source: Path, markers: Sequence[str], usual_names: Sequence[str]) -> Bundle:
    """Find the folder or archive that holds one of `markers`: `source`, or a usual name in it."""
    if not source.exists():
        raise InputError(f"--source {source} does not exist.")
    for place in (source, *(source / name for name in usual_names)):
        bundle = _read_archive(place, markers) if place.is_file() else Bundle(place)
        if any(map(bundle.has, markers)):
            return bundle
    raise InputError(
        f"--source {source} has no {' or '.join(markers)}. Give {usual_names[0]} or the folder "
        "that holds it."
    )


def _read_archive(path: Path, markers: Sequence[str]) -> Bundle:
    members, size = {}, 0
    try:
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive):
                size += member.size
                if size > MAX_BUNDLE_BYTES or count >= MAX_MEMBERS:
                    raise _too_large(path)
                if member.isfile() and (file := archive.extractfile(member)):
                    members[posixpath.normpath(member.name)] = file.read()
            if archive.fileobj:
                archive.fileobj.read(2**20)  # the compressor's checksum follows the padding
    except (OSError, EOFError, tarfile.TarError, zlib.error, lzma.LZMAError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(
            f"{path} is not a whole tar archive ({cause}). Fetch it again, or give the unpacked "
            "folder as --source."
        ) from error
    marked = [name for name in members if posixpath.basename(name) in markers]
    root = posixpath.dirname(min(marked, key=len, default=""))
    prefix = f"{root}/" if root else ""
    return Bundle(path, {n[len(prefix) :]: c for n, c in members.items() if n.startswith(prefix)})


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} is over the limit of {MAX_BUNDLE_BYTES // 2**30} GiB or {MAX_MEMBERS:,} files "
        "for one source file. Check --source."
    )
