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
    text_column: str | None = None,
    classes: str | Path | None = None,
    holdout: float = 0.0,
    corrections: str | Path | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    column_names: Sequence[str] = (),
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
    """Turn a folder of images, a table or an npz file into one client's shard.

    The shard holds images as uint8 samples x height x width x channels, with a larger copy of each
    large one; a table as float64 samples x columns; or texts as they are. It keeps your file names
    or ids, and appears whole or not at all.

    Args:
        path: Images, in a subfolder for each class unless `labels` is given; a table of
            features or texts (CSV, TSV, xlsx, xls, ods, Parquet or Label Studio's JSON); an npz
            file with `x` (samples x features, or samples x height x width, with or without
            channels) and `y`; or a shard to correct.
        out: The folder to write.
        labels: The table that labels the images.
        label_column: The labels' column or array, if its name is unusual. Or a column for each
            annotator or class, as `a,b,c`.
        text_column: The table's column of texts. It is then the only input.
        classes: A file of all the class names, one on each line. It fixes their order.
        holdout: The share to set aside, to score on.
        corrections: An audit's table, with its `label` column corrected.
        id_column: The column of file names or ids.
        group_column: The column or array that names each sample's patient or other group. A group
            is never on both sides of a split.
        column_names: The names for a table without a header.
        ignore: Columns that are not features.
        categorical: Columns of categories, even if they look like numbers.
        image_size: A side such as 224, or width and height as `320x240`. By default 64, or the
            images' own size if that is smaller.
        channels: `grey` or `rgb`. By default only small grey images stay grey.
        sheet: The sheet of a workbook.
        encoding: Of a table that is neither Unicode nor Windows-1252.
        decimal: `.` or `,`, where nothing shows what 1,234 means.
        skip_bad: Leave out bad samples, with a warning for each, instead of refusing.
        seed: Draws the held-out part.
        force: Replace a shard at `out`. A folder that holds anything else is never replaced.

    Returns:
        `out`, as a path.

    Raises:
        InputError: An argument or a file is wrong, or another command has written `out`. If
            samples are bad, its `problems` has an entry for each.

    Example:
        >>> numpy.savez("data.npz", x=numpy.eye(3), y=["cat", "dog", "cat"])
        >>> fedsift.inspect(fedsift.import_data("data.npz", out="shard")).classes
        ['cat', 'dog']
    """
    options = ReadOptions.of(locals())
    reviewed = None if corrections is None else Path(corrections)
    import_shard(Path(path), Path(out), options, holdout, seed, reviewed, force)
    return Path(out)
