"""A checkpoint as one safetensors file."""

import json
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fedsift_base.errors import InputError
from fedsift_base.files import write_whole
from noisy_data.storage.shard import checksum_of
from noisy_learning.arrays import Arrays, under_prefix, with_prefix
from strategies.engine.round import Checkpoint

FORMAT = 1
PARTS = ("weights", "carried", "memory")


def write_checkpoint(path: Path, checkpoint: Checkpoint, layout: object) -> None:
    arrays: Arrays = {}
    for part in PARTS:
        arrays |= with_prefix(part, getattr(checkpoint, part))
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {
        "format": FORMAT,
        "round": checkpoint.round,
        "layout": checksum_of(layout),
        "names": list(arrays),
        "crc32": _crc(arrays),
        "saved": checkpoint.saved,
    }
    write_whole(path, safetensors.numpy.save(arrays, {"fedsift": json.dumps(header)}))


def read_checkpoint(path: Path, layout: object) -> Checkpoint:
    damaged = InputError(f"{path} is damaged. Restore it from a copy, or start the run again.")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["fedsift"])
            if header["format"] > FORMAT:
                raise InputError(f"{path} was written by a later fedsift. Upgrade fedsift.")
            arrays = {name: file.get_tensor(name) for name in header["names"]}
        if header["crc32"] != _crc(arrays):
            raise damaged
        if header["layout"] != checksum_of(layout):
            raise InputError(f"The model's layers have changed since {path} was written.")
        weights, carried, memory = (under_prefix(part, arrays) for part in PARTS)
        return Checkpoint(header["round"], weights, carried, memory, header.get("saved"))
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise damaged from error


def _crc(arrays: Arrays) -> int:
    crc = 0
    for array in arrays.values():
        crc = zlib.crc32(array.reshape(-1).data, crc)
    return crc
