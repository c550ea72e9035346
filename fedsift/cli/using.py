"""The commands that use a finished run's model."""

from pathlib import Path
from typing import Annotated

import typer

import fedsift
from fedsift.cli.building import (
    ColumnNames,
    Decimal,
    Encoding,
    IdColumn,
    Sheet,
    SkipBad,
    TextColumn,
)
from fedsift.cli.flags import Force, given
from fedsift.cli.terminal import say, show_table, showing_progress

MOST_CLASSES_SHOWN = 12

Run = Annotated[Path, typer.Argument(help="A finished run's folder, or a client's copy of it.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N. auto takes a GPU if there is one.")]
Sensitivity = Annotated[
    float | None, typer.Option(help="Set the threshold to find this share of --positive: 0.95.")
]
Positive = Annotated[str | None, typer.Option(help="The class that --sensitivity is for.")]


def evaluate(
    run: Run,
    shard: Annotated[Path, typer.Argument(help="A shard. Of one with a held-out part, only that.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
    out: Annotated[
        Path | None, typer.Option(help="The page, NAME.html. Default: in the run's folder.")
    ] = None,
    alone: Annotated[
        bool, typer.Option(help="Train on the shard alone too, to see whether joining helped.")
    ] = True,
    sensitivity: Sensitivity = None,
    positive: Positive = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Score a run's model on a shard, with intervals and plots, and say whether joining helped."""
    arguments = given(locals())
    with showing_progress(stderr=arguments.pop("as_json")):
        found = fedsift.evaluate(**arguments)
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
        return
    from fedsift.evaluation import wording  # it imports torch

    say(f"{wording.subject(found)} {found.threshold or ''}".strip())
    classes = wording.class_rows(found, MOST_CLASSES_SHOWN)
    for headings, *rows in (wording.score_rows(found), classes):
        show_table(headings, rows)
    if len(classes) - 1 < sum(bool(each.support) for each in found.per_class.values()):
        say("Those are the classes with the lowest sensitivity. The page has all.")
    if found.joining:
        say(wording.verdict(found.joining))
    if found.page:
        say(f"The page is in {found.page}")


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
    path: Annotated[
        Path, typer.Argument(help="An image, a folder of them, a table, an npz or a shard.")
    ],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    device: Device = "auto",
    force: Force = False,
    text_column: TextColumn = None,
    id_column: IdColumn = None,
    column_names: ColumnNames = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    skip_bad: SkipBad = False,
    sensitivity: Sensitivity = None,
    positive: Positive = None,
) -> None:
    """Give the class and the probabilities of new images, rows or texts."""
    arguments = given(locals())
    with showing_progress():
        fedsift.predict(**arguments)
