"""The guard for xlsx and npz files, which are zip archives."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedsift_base.errors import InputError


@contextmanager
def reading_archive(path: Path, kind: str, most_bytes: int) -> Iterator[None]:
    """Refuse an archive that unpacks to too much, and name one that fails inside the block."""
    try:
        with zipfile.ZipFile(path) as archive:  # it never unpacks more than a member declares
            size = sum(member.file_size for member in archive.infolist())
        if size > most_bytes:
            raise InputError(
                f"{path} unpacks to {size / 2**20:,.0f} MiB, over the limit of "
                f"{most_bytes // 2**20:,} MiB for {kind}. Use a part of it."
            )
        yield
    except InputError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in zlib, XML or their readers
        raise InputError(f"Cannot read {path} as {kind}: {error}. Save it again.") from error
