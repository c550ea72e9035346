"""The commands that show results and data."""

import logging
from pathlib import Path
from typing import Annotated

import typer

import fedsift
from fedsift.cli.flags import Force
from fedsift.cli.terminal import say, show_table, showing_progress
from fedsift_base.events import log

MOST_CLASSES_SHOWN = 12
MOST_WARNINGS_SHOWN = 50  # of each kind


def demo(
    out: Annotated[
        Path | None,
        typer.Option(
            help="The folder for the scene, runs and report. Default: a new one in runs/."
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Compare the strategies on a noisy, skewed scene of small digits."""
    with showing_progress(brief=True):
        results = fedsift.demo(out, force=force)
    rows = (
        [*row, f"{s.accuracy:.1%}", f"{s.samples:,}", f"{s.bytes / 1e6:,.0f}", f"{s.seconds:.1f}"]
        for row, s in results.items()
    )
    show_table(["strategy", "method", "accuracy", "samples", "MB sent", "seconds"], rows, left=2)
    say(f"The report is in {results.report}")


def inspect(
    folder: Annotated[Path, typer.Argument(help="A scene, a shard, or a folder of shards.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Also draw each client's classes and noise: a .png or .pdf.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the --plot file.")] = False,
) -> None:
    """Check a scene or a shard, and show what each client holds and what is amiss."""
    from noisy_data.checks.wording import abridged  # NumPy is slow to import

    log.addHandler(silence := logging.NullHandler())  # what is logged is among the warnings
    try:
        facts = fedsift.inspect(folder)
    finally:
        log.removeHandler(silence)
    if plot:
        from fedsift.reports.page import plot_scene  # matplotlib is slow to import

        plot_scene(folder, facts, plot, force=force)
    if as_json:
        print(facts.model_dump_json(indent=2))
        return
    recipe = facts.recipe or {"dataset": facts.dataset}
    say(", ".join(f"{k}: {v}" for k, v in recipe.items() if isinstance(v, str | int)))
    few = len(facts.classes) <= MOST_CLASSES_SHOWN
    rows = []
    for client in facts.clients:
        wrong = "?" if client.flipped is None else f"{client.flipped / client.size:.1%}"
        counts = client.class_counts if few else [sum(map(bool, client.class_counts))]
        rows.append([client.name, f"{client.size:,}", wrong, *map(str, counts)])
    show_table(["client", "size", "wrong", *(facts.classes if few else ["classes"])], rows)
    for note in facts.notes:
        say(f"Note: {note}")
    for line in abridged(facts.warnings, MOST_WARNINGS_SHOWN):
        say(f"Warning: {line}")
    if plot:
        say(f"The figure is in {plot}")


def report(
    paths: Annotated[
        list[Path], typer.Argument(help="Runs, sweeps, or folders with runs below them.")
    ],
    out: Annotated[
        Path, typer.Option(help="The page, NAME.html. Its tables and figures go in NAME-files/.")
    ],
    figures: Annotated[str, typer.Option(help="The figure files' format: png or pdf.")] = "png",
    title: Annotated[
        str | None, typer.Option(help="The page's title. Default: the sweep's.")
    ] = None,
    force: Force = False,
) -> None:
    """Write one page of tables and figures, with CSV, LaTeX and image files beside it."""
    with showing_progress():
        page = fedsift.report(*paths, out=out, figures=figures, title=title, force=force)
    say(f"The report is in {page}")
