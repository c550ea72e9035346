"""A reader for IDX files of unsigned bytes, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedsift_base.errors import InputError

MAX_IDX_BYTES = 2 * 2**30
GZIP_MAGIC = b"\x1f\x8b"
UNSIGNED_BYTE = 0x08


def read_idx(path: Path, dimensions: int) -> NDArray[np.uint8]:
    try:
        # Browsers unpack downloads and keep the name, so the content decides.
        with path.open("rb") as file:
            gzipped = file.read(2) == GZIP_MAGIC
        with gzip.open(path) if gzipped else path.open("rb") as file:
            shape = _parse_header(path, file.read(4 + 4 * dimensions), dimensions)
            size = math.prod(shape)
            content = file.read(size + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Fetch the file again.") from error
    if len(content) != size:
        fault = "is cut short" if len(content) < size else "is longer than its header says"
        raise InputError(f"{path} {fault}: expected {size:,} bytes of data. Fetch the file again.")
    return np.frombuffer(content, dtype=np.uint8).reshape(shape)


def _parse_header(path: Path, header: bytes, dimensions: int) -> tuple[int, ...]:
    if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, UNSIGNED_BYTE, dimensions]):
        raise InputError(
            f"{path} is not an IDX file of bytes with {dimensions} dimension(s). "
            "Fetch the file again."
        )
    shape: tuple[int, ...] = struct.unpack(f">{dimensions}I", header[4:])
    if math.prod(shape) > MAX_IDX_BYTES:
        raise InputError(
            f"{path} declares {math.prod(shape):,} bytes, over the limit of "
            f"{MAX_IDX_BYTES // 2**30} GiB for an IDX file."
        )
    if 0 in shape:
        raise InputError(f"{path} holds no data. Fetch the file again.")
    return shape
