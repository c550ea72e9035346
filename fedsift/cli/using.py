"""The commands that use a finished run's model."""

from pathlib import Path
from typing import Annotated

import typer

import fedsift
from fedsift.cli.building import Decimal, Encoding, IdColumn, Sheet, SkipBad, TextColumn
from fedsift.cli.flags import Force, given
from fedsift.cli.terminal import showing_progress

Run = Annotated[Path, typer.Argument(help="A finished run's folder, or a client's copy of it.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N. auto takes a GPU if there is one.")]


def audit(
    run: Run,
    shard: Annotated[Path, typer.Argument(help="The shard whose labels to check.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write. A page goes beside it.")],
    device: Device = "auto",
    force: Force = False,
) -> None:
    """List a shard's labels, the most likely wrong first, with suggestions."""
    with showing_progress():
        fedsift.audit(run, shard, out=out, device=device, force=force)


def predict(
    run: Run,
    path: Annotated[Path, typer.Argument(help="An image, a folder of them, a table or an npz.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    device: Device = "auto",
    force: Force = False,
    text_column: TextColumn = None,
    id_column: IdColumn = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    skip_bad: SkipBad = False,
) -> None:
    """Give the class and the probabilities of new images, rows or texts."""
    arguments = given(locals())
    with showing_progress():
        fedsift.predict(**arguments)
