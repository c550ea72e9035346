"""The verb for a client's own data."""

from collections.abc import Sequence
from pathlib import Path

from noisy_data.importing.options import ReadOptions
from noisy_data.importing.to_shard import import_shard


def import_data(
    path: str | Path,
    *,
    out: str | Path,
    labels: str | Path | None = None,
    label_column: str | None = None,
    classes: str | Path | None = None,
    holdout: float = 0.0,
    corrections: str | Path | None = None,
    id_column: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    image_size: int | str | None = None,
    channels: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    skip_bad: bool = False,
    seed: int = 1,
    force: bool = False,
) -> Path:
    """Turn a folder of images, a table or an npz file into a shard, and return its folder."""
    options = ReadOptions.of(locals())
    import_shard(
        Path(path),
        Path(out),
        options,
        holdout=holdout,
        seed=seed,
        corrections=None if corrections is None else Path(corrections),
        force=force,
    )
    return Path(out)
