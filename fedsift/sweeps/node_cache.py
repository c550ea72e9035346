"""What a cluster's node keeps in its temporary folder: recent scenes, and its running cells."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from fedsift_base.errors import InputError, RunError
from fedsift_base.files import locked
from noisy_data.storage.scene import open_scene

KEPT_SCENES = 8
LOCK = "lock"


class NodeCache:
    def __init__(self, temporary: Path) -> None:
        self._root = temporary / f"fedsift-node-{os.getuid()}"
        self._root.mkdir(mode=0o700, exist_ok=True)
        if self._root.lstat().st_uid != os.getuid():
            raise RunError(f"{self._root} is another user's. Start the node with its own TMPDIR.")
        self._scenes, self._cells = self._root / "scenes", self._root / "cells"
        for folder in (self._scenes, self._cells):
            folder.mkdir(exist_ok=True)
        self._locked = partial(locked, self._root / LOCK, "", patience=-1)  # it waits its turn

    @contextmanager
    def workplace(self) -> Iterator[Path]:
        """Yield an empty folder for one cell, and clear away those of cells that were killed."""
        with ExitStack() as stack:
            with self._locked():
                for other in self._cells.iterdir():
                    with suppress(InputError, OSError), locked(other / LOCK, ""):
                        shutil.rmtree(other)
                folder = Path(tempfile.mkdtemp(dir=self._cells))
                stack.enter_context(locked(folder / LOCK, f"{folder} is in use."))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder

    def lend_scene(self, checksum: str, fetch: Callable[[Path], None], out: Path) -> None:
        """Make `out` a scene of hard links, which stays whole when the cache drops its own."""
        cached = self._scenes / checksum
        with self._locked():
            try:
                open_scene(cached)
            except InputError:
                shutil.rmtree(cached, ignore_errors=True)
                fetch(cached)
            os.utime(cached)
            shutil.copytree(cached, out, copy_function=_link_or_copy)
            by_age = sorted(self._scenes.iterdir(), key=lambda scene: scene.stat().st_mtime_ns)
            for old in by_age[:-KEPT_SCENES]:
                shutil.rmtree(old, ignore_errors=True)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
