"""A Parquet file as a sheet. A column is read when it is used, and its numbers stay numbers."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedsift_base.errors import InputError
from noisy_data.importing.cells import BLOCK_ROWS, TEXT, Cells
from noisy_data.importing.listing import quoted
from noisy_data.importing.tabular.sheet import MAX_COLUMNS, Limits, Sheet, too_large
from noisy_data.input_files import reading
from noisy_data.schema.names import tidy
from noisy_data.vocabulary import natural_key

BUFFER_BYTES = 2**20
PANDAS_INDEX = "__index_level_0__"


def read_parquet(path: Path, limits: Limits) -> Sheet:
    """`path` may be a folder of parts, as Spark and Dask write it."""
    parts = _parts(path)
    names, size = list[str](), 0
    for part in parts:
        with reading(f"{part} as Parquet", "Save it again."):
            file = _opened(part)
            own, size = file.schema_arrow.names, size + file.metadata.num_rows
        if (names := names or own) != own:
            raise InputError(f"{part} has other columns than {parts[0]}. Save the table again.")
    if len(names) > MAX_COLUMNS:
        raise too_large(path, f"{MAX_COLUMNS:,} columns")
    limits.check(path, rows=size, cells=size * len(names))
    if not size:
        raise InputError(f"{path} has no rows. Check the path.")

    open_part = lru_cache(1)(_opened)  # a wide file's footer is slow to read

    def read(name: str) -> Iterator[pa.Array]:
        unpacked = 0
        with reading(f"the column {quoted(name)} of {path}", "Save it again, or --ignore it."):
            for file in map(open_part, parts):
                for batch in file.iter_batches(BLOCK_ROWS, columns=[name], use_threads=False):
                    block = _cells(batch.column(name))
                    limits.check(path, size=(unpacked := unpacked + block.nbytes))
                    yield block

    header = tuple("index" if name == PANDAS_INDEX else tidy(name) for name in names)
    columns = [Cells(size, partial(read, name)) for name in names]
    return Sheet(path, header, columns, range(1, size + 1))


def _parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    with reading(path, "Check it."):
        parts = [part for part in path.iterdir() if not part.name.startswith(("_", "."))]
    if any(part.is_dir() for part in parts):
        raise InputError(f"{path} is partitioned into subfolders. Save it without partitions.")
    return sorted(parts, key=lambda part: natural_key(part.name))


def _opened(path: Path) -> Any:
    import pyarrow.parquet as pq

    # Given a name, pyarrow may take it for the address of a remote store.
    return pq.ParquetFile(pa.OSFile(bytes(path)), buffer_size=BUFFER_BYTES, pre_buffer=False)


def _cells(block: pa.Array) -> pa.Array:
    kind = block.type
    if pa.types.is_dictionary(kind):
        return _cells(block.dictionary_decode())
    if pa.types.is_nested(kind):
        raise ValueError("its cells hold lists or records, and not one number or text each")
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return block.cast(pa.float32()) if pa.types.is_float16(kind) else block
    text = pc.utf8_trim_whitespace(block.cast(TEXT)).fill_null("")
    return pc.utf8_upper(text) if pa.types.is_boolean(kind) else text  # as a spreadsheet has them
