"""Reads pickled dicts of numbers, lists and arrays, and runs nothing that a file names.

The allowed names lead to safe substitutes, because NumPy's own constructors can be made to treat
a file's bytes as pointers.
"""

import io
import pickle
import re
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsift_base.errors import InputError
from noisy_data.datasets.source_files import MAX_SOURCE_BYTES, REFETCH, SourceFiles
from noisy_data.input_files import reading

OLD_TORCH_PREAMBLES = 3  # magic number, version and platform, each a pickle


class _Dtype:
    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[biuf][1248]", code):
            raise pickle.UnpicklingError(f"it holds an array of type {code}, not of numbers")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *ignored: object) -> None:
        self.array: NDArray[Any] = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, content = state
        self.array = _numbers(dtype, content).reshape(shape, order="F" if is_fortran else "C")


def _numbers(dtype: _Dtype, content: bytes | str) -> NDArray[Any]:
    # Python 2 wrote bytes as text.
    raw = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(raw, dtype.dtype)


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Return a new function each time, since a pickle can set attributes on what it names."""
        match module.replace("numpy._core", "numpy.core"), name:
            case ("numpy.core.multiarray", "_reconstruct") | ("numpy", "ndarray"):
                return lambda *arguments: _Array()
            case "numpy.core.multiarray", "scalar":
                return lambda dtype, content: _numbers(dtype, content).item()
            case "numpy", "dtype":
                return lambda *arguments: _Dtype(*arguments)
            case "_codecs", "encode":
                return lambda text, encoding: text.encode("latin1")
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is not allowed")


def read_pickle(files: SourceFiles, name: str) -> dict[str, Any]:
    """Read a dict that `pickle.dump` or `torch.save` wrote."""
    path, content = files.location / name, files.read(name)
    with reading(path, "Fetch the official file."):
        stream = io.BytesIO(_unzipped(content) if content.startswith(b"PK") else content)
        value = _DataUnpickler(stream, encoding="latin1").load()
        if isinstance(value, int):
            for _ in range(OLD_TORCH_PREAMBLES):
                value = _DataUnpickler(stream, encoding="latin1").load()
    if not isinstance(value, dict):
        raise InputError(f"{path} does not hold a dict of arrays. {REFETCH}")
    return {key: item.array if isinstance(item, _Array) else item for key, item in value.items()}


def _unzipped(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            if member.filename.endswith("/data.pkl") and member.file_size <= MAX_SOURCE_BYTES:
                return archive.read(member)
    raise pickle.UnpicklingError("it has no data.pkl within the size limit")
