"""The commands that make scenes and shards."""

from pathlib import Path
from typing import Annotated, Any

import typer

import fedsift
from fedsift.cli.flags import Force, given
from fedsift.cli.terminal import say, showing_progress


def _reading(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Reading your own files")


Labels = Annotated[
    Path | None, _reading("A table or a Label Studio export that labels the images.")
]
LabelColumn = Annotated[
    str | None, _reading("The labels' column, or one for each annotator or class: a,b,c.")
]
TextColumn = Annotated[str | None, _reading("The column of texts, which is then the only input.")]
Classes = Annotated[Path | None, _reading("A file of all the class names, one on each line.")]
IdColumn = Annotated[str | None, _reading("The column of file names or ids.")]
GroupColumn = Annotated[str | None, _reading("The column of patients, whom no split divides.")]
ColumnNames = Annotated[list[str] | None, _reading("For a table without a header: a,b,label.")]
Ignore = Annotated[list[str] | None, _reading("Columns that are not features: a,b.")]
Categorical = Annotated[list[str] | None, _reading("Columns of categories, such as codes: a,b.")]
ImageSize = Annotated[
    str | None, _reading("Such as 224 or 320x240. Default: 64, or the images' own if smaller.")
]
Channels = Annotated[str | None, _reading("grey or rgb. Default: grey only for small grey images.")]
Sheet = Annotated[str | None, _reading("The sheet of a workbook.")]
Encoding = Annotated[str | None, _reading("Of a table that is not Unicode or Windows-1252.")]
Decimal = Annotated[str | None, _reading("The decimal mark in numbers like 1,234: '.' or ','.")]
SkipBad = Annotated[bool, _reading("Leave out bad samples instead of stopping.", "--skip-bad")]


def build(
    dataset: Annotated[
        str,
        typer.Argument(
            help="digits, mnist, fashion-mnist, svhn, cifar10, cifar100, cifar10n, cifar100n, "
            "clothing1m or webvision; or a path to your own data, as for import."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The scene folder to write.")],
    source: Annotated[
        Path | None, typer.Option(help="The data set's files, instead of a download.")
    ] = None,
    clients: Annotated[int | None, typer.Option(help="How many shards. Default: 10.")] = None,
    partition: Annotated[
        str,
        typer.Option(
            help="iid, noniid-quantity=0.1, noniid-labeldir=0.1, noniid-#label=3, or column=NAME "
            "for a client for each of its values."
        ),
    ] = "iid",
    noise: Annotated[
        str,
        typer.Option(
            help="clean, global-sym=0.4, global-asym=0.4, global-instance=0.4, local-sym=0.3,0.5, "
            "local-asym=0.3,0.5, share-sym=SHARE,MIN,MAX, share-asym=SHARE,MIN,MAX, "
            "map=FILE,RATE, matrix=FILE, real, real=LABELSET, or real=COLUMN for a second column "
            "of your own labels."
        ),
    ] = "clean",
    split_on: Annotated[
        str, typer.Option(help="Partition on clean or corrupted labels.")
    ] = "clean",
    samples: Annotated[
        int | None, typer.Option(help="Use a random subset of this many training samples.")
    ] = None,
    balanced_samples: Annotated[
        int | None,
        typer.Option(help="Use at most this many, evenly from each class. clothing1m: 64000."),
    ] = None,
    min_client_size: Annotated[
        int | None, typer.Option(help="The fewest samples of a client. Default: by partition.")
    ] = None,
    holdout: Annotated[
        float, typer.Option(help="Share of each shard to set aside, for a deployment to score on.")
    ] = 0.0,
    client_tests: Annotated[
        bool, typer.Option("--client-tests", help="Give each client a test set of its classes.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Drives the partition and the noise.")] = 1,
    force: Force = False,
    test: Annotated[Path | None, _reading("Test data, in a form that import reads.")] = None,
    test_labels: Annotated[Path | None, _reading("The table that labels the test images.")] = None,
    test_share: Annotated[
        float | None, _reading("Without --test, the share to set aside for testing. Default: 0.2.")
    ] = None,
    labels: Labels = None,
    label_column: LabelColumn = None,
    text_column: TextColumn = None,
    classes: Classes = None,
    id_column: IdColumn = None,
    group_column: GroupColumn = None,
    column_names: ColumnNames = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    image_size: ImageSize = None,
    channels: Channels = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    skip_bad: SkipBad = False,
) -> None:
    """Split a data set among clients and corrupt its labels."""
    arguments = given(locals())
    with showing_progress():
        fedsift.build(**arguments)
    facts = fedsift.inspect(out)
    for note in facts.notes:
        say(f"Note: {note}")
    total = sum(client.size for client in facts.clients)
    flips = [client.flipped for client in facts.clients if client.flipped is not None]
    wrong = f", {sum(flips) / total:.1%} with a wrong label" if flips else ""
    say(f"Built {out}: {len(facts.clients)} clients, {total:,} samples{wrong}.")


def import_data(
    path: Annotated[
        Path,
        typer.Argument(help="A folder of images, a table, an npz file, or a shard to correct."),
    ],
    out: Annotated[Path, typer.Option(help="The shard folder to write.")],
    holdout: Annotated[float, typer.Option(help="Share to set aside, to score on.")] = 0.0,
    corrections: Annotated[
        Path | None, typer.Option(help="An audit's table, with its label column corrected.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Draws the held-out part.")] = 1,
    force: Force = False,
    labels: Labels = None,
    label_column: LabelColumn = None,
    text_column: TextColumn = None,
    classes: Classes = None,
    id_column: IdColumn = None,
    group_column: GroupColumn = None,
    column_names: ColumnNames = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    image_size: ImageSize = None,
    channels: Channels = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    skip_bad: SkipBad = False,
) -> None:
    """Turn your own images, table, texts or arrays into a shard."""
    arguments = given(locals())
    with showing_progress():
        fedsift.import_data(**arguments)
