"""Reading a user's file: within a size limit, and with every failure as an `InputError`."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedsift_base.errors import InputError


@contextmanager
def reading(what: Path | str, fix: str) -> Iterator[None]:
    """Report any failure in the block as "Cannot read `what`: cause. `fix`"."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in zlib, XML or their readers
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(".:")
        what = getattr(error, "filename", None) or what  # it may be one file in a folder
        raise InputError(f"Cannot read {what}: {cause}. {fix}") from error


def read_file(path: Path, limit: int, fix: str) -> bytes:
    """The content of a file or pipe of at most `limit` bytes."""
    with reading(path, fix), path.open("rb") as file:
        size = path.stat().st_size or limit  # a pipe has none
        if size <= limit and len(content := file.read(size + 1)) <= limit:
            return content
    raise InputError(f"{path} is over the limit of {limit // 2**20:,} MiB for such a file. {fix}")


@contextmanager
def reading_zip(path: Path, kind: str, limit: int) -> Iterator[None]:
    """As `reading`, for an xlsx or npz file that may unpack to `limit` bytes."""
    with reading(f"{path} as {kind}", "Save it again."):
        with zipfile.ZipFile(path) as archive:  # it never unpacks more than a member declares
            size = sum(member.file_size for member in archive.infolist())
        if size > limit:
            raise InputError(
                f"{path} unpacks to {size / 2**20:,.0f} MiB, over the limit of "
                f"{limit // 2**20:,} MiB for {kind}. Use a part of it."
            )
        yield
