"""Where a report goes, and what --force may replace there."""

import os
import re
from pathlib import Path
from typing import ClassVar

from noisy_data.errors import InputError
from noisy_data.files import check_replaceable, describe_write_failure, write_whole
from noisy_data.manifest import Manifest


class FilesManifest(Manifest):
    FILE: ClassVar[str] = "report.json"
    KIND: ClassVar[str] = "report"

    files: list[str]


def files_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-files")


def check_file(path: Path, flag: str, suffixes: tuple[str, ...], force: bool) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}, but got {path}.")
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Choose another {flag}.")
        if path.exists() and not force:
            raise InputError(f"{path} exists. Choose another {flag}, or pass --force.")
    except OSError as error:
        raise InputError(describe_write_failure(path, error)) from error


def check_report(page: Path, force: bool) -> None:
    check_file(page, "--out", (".html", ".htm"), force)
    folder = files_folder(page).resolve()
    written = (
        FilesManifest.read(folder).files if os.path.lexists(folder / FilesManifest.FILE) else []
    )
    entries = re.compile("|".join(map(re.escape, [FilesManifest.FILE, *written])))
    check_replaceable(folder, FilesManifest.FILE, entries, FilesManifest.KIND, force)


def write_file(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path.resolve(), content)
    except OSError as error:
        raise InputError(describe_write_failure(path, error)) from error
