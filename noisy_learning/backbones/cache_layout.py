"""Where the cache keeps embeddings. Looking there needs neither torch nor a backbone."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from noisy_data.schema.task import Embeddings
from noisy_data.storage.shard import Shard

CACHE_VARIABLE = "FEDSIFT_EMBEDDING_CACHE"
VERSION = 1  # raise it when the same spec comes to give other embeddings


def default_cache() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedsift/embeddings"


def file_name(data_checksum: str) -> str:
    return f"{hashlib.sha256(data_checksum.encode()).hexdigest()[:32]}.npy"


def cached_embeddings(shard: Shard) -> dict[str, Embeddings]:
    """What the cache holds of a shard, by the folder of each backbone. It computes nothing."""
    found = {}
    with suppress(OSError, RuntimeError):  # no cache to read, or no home for one
        for path in default_cache().glob(f"v{VERSION}-*/{file_name(shard.inputs_checksum)}"):
            with suppress(OSError, ValueError, EOFError):  # a run makes a damaged file again
                embeddings = np.load(path, mmap_mode="r")
                if embeddings.ndim == 2 and len(embeddings) == shard.manifest.size:
                    found[path.parent.name] = embeddings
    return found
