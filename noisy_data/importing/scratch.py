"""A nameless file for what an import cannot keep in memory."""

import weakref
from contextlib import suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

from fedsift_base.errors import InputError
from fedsift_base.files import describe_write_failure

IN_MEMORY_BYTES = 2**24


class Scratch:
    """It lies on the disk that `near` is on, as the system's temporary folder may be memory."""

    def __init__(self, near: Path | None) -> None:
        self._near = near = (near or Path(gettempdir())).absolute()
        folder = next(folder for folder in (near, *near.parents) if folder.is_dir())
        self.file = SpooledTemporaryFile(IN_MEMORY_BYTES, "w+b", dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, _discard, self.file)

    def write(self, start: int, content: bytes | memoryview) -> None:
        try:
            self.file.seek(start)
            self.file.write(content)
            self.file.flush()
        except OSError as error:
            raise InputError(describe_write_failure(self._near, error)) from error

    def read(self, start: int, size: int) -> bytes:
        self.file.seek(start)
        return self.file.read(size)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing tries the failed write again
        file.close()
