"""Embeddings that are computed once, and kept outside the read-only shards.

A folder for each backbone and precision holds a database of every sample's embedding, keyed by
the model's input, so that other scenes of the same samples reuse it. The first value stored for
a sample stays. Beside it, each data set has its rows in one .npy file, to be memory-mapped.
"""

import hashlib
import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout

from fedsift_base.errors import InputError
from fedsift_base.files import write_whole
from noisy_learning.backbones.cache_layout import CACHE_VARIABLE, VERSION, default_cache, file_name
from noisy_learning.backbones.embedding import CPU, Embedder, Embeddings, Inputs
from noisy_learning.backbones.encoder import Prepared
from noisy_learning.backbones.spec import Backbone

log = logging.getLogger("fedsift")

DATABASE = "samples.sqlite"
BUSY_SECONDS = 600


def embed_cached(
    backbone: Backbone,
    samples: Inputs,
    data_checksum: str,
    *,
    cache: Path | None = None,
    device: torch.device = CPU,
    precision: str = "auto",
    threads: int | None = None,
) -> Embeddings:
    """Like `embed`, but return a read-only memory map, and compute only what the cache lacks.

    After a kill, it goes on from the last whole chunk. Processes may share a cache.

    Args:
        data_checksum: Any text that changes whenever the samples or their order do. If the cache
            knows it, no sample is read and no model is loaded.
        cache: The folder, by default that of `default_cache`.
    """
    embedder = Embedder(backbone, len(samples), device, precision, threads)
    root = cache or default_cache()
    kind = "states-" if backbone.spec.cut else ""  # whoever looks for embeddings passes them by
    folder = root / f"{kind}v{VERSION}-{backbone.spec.digest[:32]}-{embedder.precision}"
    path = folder / file_name(data_checksum)
    try:
        if (embeddings := _read(path, embedder)) is None:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)  # embeddings reveal their samples
            folder.mkdir(exist_ok=True)
            with _turn(path.with_suffix(".lock")):
                if (embeddings := _read(path, embedder)) is None:
                    _write(path, embedder, samples)
                    embeddings = np.load(path, mmap_mode="r")
    except (OSError, sqlite3.OperationalError) as error:
        raise InputError(
            f"Cannot keep embeddings in {root}: {error}. Make room or allow writing there, or set "
            f"{CACHE_VARIABLE} to another folder."
        ) from error
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{folder / DATABASE} is damaged ({error}). Delete it, and it is made again."
        ) from error
    embedder.warn_of_truncation()
    return embeddings


@contextmanager
def _turn(file: Path) -> Iterator[None]:
    """Wait for whoever embeds the same data. A lock ends with its process."""
    lock = FileLock(file, mode=0o666)  # containers run as another user
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process, which is embedding the same data.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _read(path: Path, embedder: Embedder) -> Embeddings | None:
    """The data set's finished file, unless it is missing or damaged."""
    try:
        embeddings: Embeddings = np.load(path, mmap_mode="r")
        truncated = int(path.with_suffix(".truncated").read_text())
    except (FileNotFoundError, ValueError, EOFError):
        return None
    if embeddings.shape != (embedder.total, embedder.spec.output_width):
        return None
    embedder.truncated = truncated
    return embeddings


def _write(path: Path, embedder: Embedder, samples: Inputs) -> None:
    shape = (embedder.total, embedder.spec.output_width)
    partial = path.with_suffix(".partial")
    database = sqlite3.connect(path.with_name(DATABASE), timeout=BUSY_SECONDS)
    try:
        with closing(database), embedder.running(), partial.open("wb") as file:
            database.execute("CREATE TABLE IF NOT EXISTS samples (key BLOB PRIMARY KEY, row BLOB)")
            header = {"descr": embedder.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for _, chunk in embedder.chunks(samples):
                file.writelines(_rows(database, embedder, chunk))
            file.flush()
            os.fsync(file.fileno())
        write_whole(path.with_suffix(".truncated"), str(embedder.truncated).encode())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _rows(database: sqlite3.Connection, embedder: Embedder, chunk: list[Prepared]) -> list[bytes]:
    """A chunk is stored whole or not at all, so after a kill the same samples share a batch."""
    keys = [hashlib.sha256(sample.values.tobytes()).digest() for sample in chunk]
    stored = _stored(database, keys)
    missing = {key: sample for key, sample in zip(keys, chunk, strict=True) if key not in stored}
    embedder.advance(len(chunk) - len(missing))
    if missing:
        rows = [row.tobytes() for row in embedder.compute(list(missing.values()))]
        with database:
            insert = "INSERT OR IGNORE INTO samples VALUES (?, ?)"
            database.executemany(insert, zip(missing, rows, strict=True))
        stored = _stored(database, keys)  # another process may have been first
    return [stored[key] for key in keys]


def _stored(database: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    places = ",".join("?" * len(keys))
    return dict(database.execute(f"SELECT key, row FROM samples WHERE key IN ({places})", keys))
