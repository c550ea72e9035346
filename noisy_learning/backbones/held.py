"""Where a backbone's name leads on this machine. It needs neither the network nor torch."""

import os
from collections.abc import Iterator
from pathlib import Path

from noisy_learning.backbones import hub
from noisy_learning.backbones.spec import Kind

# Both are under the Apache License 2.0.
AUTO: dict[Kind, str] = {
    "image": "timm/vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454",
    "text": "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}


def folder_named(name: str) -> Path | None:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
    return path.resolve() if name and os.path.isdir(path) else None  # noqa: PTH112


def held_folders(name: str, kind: Kind) -> Iterator[Path]:
    if name != "auto" and (folder := folder_named(name)):
        yield folder
        return
    name, _, commit = (AUTO[kind] if name == "auto" else name).partition("@")
    yield from (path for path in hub.cached_snapshots(name) if path.name.startswith(commit))
