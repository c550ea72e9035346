"""Where a report goes, and what --force may replace there."""

import os
import re
from pathlib import Path
from typing import ClassVar

from fedsift_base.files import check_file, check_replaceable
from fedsift_base.manifest import Manifest


class FilesManifest(Manifest):
    FILE: ClassVar[str] = "report.json"
    KIND: ClassVar[str] = "report"

    files: list[str]


def files_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-files")


def check_report(page: Path, force: bool) -> None:
    check_file(page, "--out", (".html", ".htm"), force)
    folder = files_folder(page).resolve()
    written = (
        FilesManifest.read(folder).files if os.path.lexists(folder / FilesManifest.FILE) else []
    )
    entries = re.compile("|".join(map(re.escape, [FilesManifest.FILE, *written])))
    check_replaceable(folder, FilesManifest.FILE, entries, FilesManifest.KIND, force)
