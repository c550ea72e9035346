"""The folder that a build or an import writes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fedsift_base.files import check_replaceable, staged_folder


class Destination:
    """Checks `out` at once, so that a wrong one is refused before the slow part.

    Args:
        manifest: The file that marks a folder as a `kind` of ours.
        entries: What such a folder holds. `force` deletes nothing else.
        sources: The files being read, which may not lie inside it.
    """

    def __init__(
        self,
        out: Path,
        kind: str,
        manifest: str,
        entries: Sequence[str],
        force: bool,
        sources: Sequence[Path | None] = (),
    ) -> None:
        self.path, ours = out.resolve(), re.compile("|".join(entries))
        self._check = partial(check_replaceable, self.path, manifest, ours, kind, force, sources)
        self._check()
        # Not even --force replaces what another command writes after this moment.
        self._replace = (self.path / manifest).exists()

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield an empty folder that takes the destination's place when the block ends."""
        with staged_folder(self.path, replace=self._replace) as folder:
            yield folder
            self._check()  # minutes may have passed
