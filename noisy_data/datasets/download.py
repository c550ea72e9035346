"""Downloads through torchvision, which knows each file's address and checksum."""

import os
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from http.client import HTTPException
from pathlib import Path

from fedsift_base.errors import InputError
from fedsift_base.timeouts import giving_up_on_silence

Remote = tuple[list[str], str, str]
"""A file's addresses, its name and its MD5."""


def download(dataset: str, files: Iterable[Remote]) -> Path:
    """Return a cache folder that holds `files`. A damaged copy is fetched again."""
    from torchvision.datasets.utils import download_url  # slow to import

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedsift" / dataset
    for urls, name, md5 in files:
        causes = []
        for url in urls:
            try:
                with redirect_stdout(sys.stderr), giving_up_on_silence():
                    download_url(url, cache, name, md5)
                break
            except (OSError, RuntimeError, HTTPException) as error:
                causes.append(f"{url}: {str(error).strip()}")
        else:
            raise InputError(
                f"Could not download {dataset}'s {name} into {cache}. Fetch its files elsewhere "
                f"and pass their folder as --source. The cause: {'; '.join(causes)}"
            )
    return cache
