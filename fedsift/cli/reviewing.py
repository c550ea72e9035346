"""The commands that take a finished run further: to corrected labels, and to another runtime."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

import fedsift
from fedsift.cli.flags import Force
from fedsift.cli.terminal import say, showing_progress
from fedsift.cli.using import Device, Run
from fedsift_base.events import Event, subscribed


def review(
    run: Run,
    shard: Annotated[Path, typer.Argument(help="The shard whose labels to review.")],
    out: Annotated[
        Path | None,
        typer.Option(
            help="The folder for decisions and results. Default: the shard's NAME-review."
        ),
    ] = None,
    port: Annotated[int, typer.Option(help="The port at 127.0.0.1. 0 takes a free one.")] = 0,
    device: Device = "auto",
) -> None:
    """Correct a shard's labels on a local web page, the most suspect first."""
    from fedsift.reviewing.results import CHANGES
    from fedsift.reviewing.verbs import ReviewReady

    def end_progress(event: Event) -> None:
        if isinstance(event, ReviewReady):
            progress.close()

    with ExitStack() as progress, subscribed(end_progress):
        progress.enter_context(showing_progress())
        corrected = fedsift.review(run, shard, out=out, port=port, device=device)
    say(f"Wrote the corrected shard {corrected}, and {corrected.with_name(CHANGES)}.")


def export(
    run: Run,
    out: Annotated[Path, typer.Option(help="The .onnx file to write. Its card goes beside it.")],
    force: Force = False,
) -> None:
    """Write a run's model as ONNX, with its preprocessing, its backbone and a model card."""
    with showing_progress():
        fedsift.export(run, out=out, force=force)
