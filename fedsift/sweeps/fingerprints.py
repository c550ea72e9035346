"""Digests of the files on which a scene or a cell depends."""

import os
from collections.abc import Iterator
from pathlib import Path

from fed_protocol.run_format import library_versions
from fed_protocol.settings import Settings
from fedsift.sweeps.named_code import named_code
from fedsift_base.errors import InputError
from fedsift_base.files import sha256_of
from fedsift_base.registry import is_import_path
from noisy_data.storage.shard import checksum_of

VERSION = library_versions()["fedsift"]
MOST_BYTES_READ = 2**30


def data_fingerprint(path: Path, leave_out: Path | None = None) -> str:
    """It changes with the content of a file or a folder.

    A large source is known by its files' sizes and times. So it can change without cause, which
    costs a build but no training: cells go by the checksum of what was built.
    """
    try:
        files = {file: file.stat() for file in _files_of(path, leave_out)}
        is_small = sum(stat.st_size for stat in files.values()) <= MOST_BYTES_READ
        return checksum_of(
            {
                file.relative_to(path).as_posix(): (
                    sha256_of(file) if is_small else (s.st_size, s.st_mtime_ns, s.st_ctime_ns)
                )
                for file, s in files.items()
            }
        )
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def code_fingerprint(settings: Settings) -> str:
    """It changes with fedsift's version, and with the code and the files that `settings` name."""
    code = {module.name: sha256_of(module.file) for module in named_code(settings)}
    weights = settings.weights_file()
    files = [*([weights.expanduser()] if weights else []), *_option_files(settings)]
    return checksum_of([VERSION, code, [data_fingerprint(file) for file in files]])


def _option_files(settings: Settings) -> Iterator[Path]:
    """Ours take no files, but an option of a user's own method or strategy may name one."""
    for name, options in (
        (settings.method, settings.method_options),
        (settings.strategy, settings.strategy_options),
    ):
        values = (pair.partition("=")[2] for pair in options.split(","))
        if is_import_path(name):
            yield from (Path(value) for value in values if os.path.isfile(value))  # noqa: PTH113


def _files_of(path: Path, leave_out: Path | None) -> Iterator[Path]:
    if path.is_file():
        yield path
    seen = {leave_out}
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders.sort()
        if (real := Path(folder).resolve()) in seen:  # links can form a loop
            subfolders.clear()
            continue
        seen.add(real)
        yield from (file for name in names if (file := Path(folder, name)).is_file())
