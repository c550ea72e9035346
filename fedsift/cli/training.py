"""The commands that train: one run, or a sweep of them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fedsift
from fed_protocol.settings import MOVABLE
from fedsift.cli.flags import Verbose, given, with_setting_flags
from fedsift.cli.terminal import say, show_table, showing_progress
from fedsift.sweeps.naming import describe, varying_keys
from fedsift_base.errors import InputError

if TYPE_CHECKING:
    from fedsift.sweeps.cells import CellStatus

TERA = 1e12
ON_HELP = (
    "local (directly, on this machine), simulation (through `flwr run`, on Ray), or the folder "
    "of a coordinator that is being served."
)


@with_setting_flags()
def run(
    on: Annotated[str, typer.Option(help=ON_HELP)] = "local",
    config: Annotated[
        Path | None, typer.Option(help="A TOML file of these settings. Flags override it.")
    ] = None,
    verbose: Verbose = False,
    **settings: Any,
) -> None:
    """Train one model, on a scene or on a deployment's clients."""
    with showing_progress(verbose=verbose):
        fedsift.run(on=on, config=config, **given(settings))


@with_setting_flags(only=MOVABLE)
def resume(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    on: Annotated[str | None, typer.Option(help=f"{ON_HELP} Default: as before.")] = None,
    verbose: Verbose = False,
    **changes: Any,
) -> None:
    """Go on from a run's last finished round, or extend it with --rounds."""
    with showing_progress(verbose=verbose):
        fedsift.resume(run, on=on, **given(changes))


def sweep(
    file_or_preset: Annotated[
        str,
        typer.Argument(
            metavar="FILE.toml|PRESET",
            help="A sweep file, or quick, strategies, table3 to table11, or figure5 to figure7.",
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The sweep's folder: a new one, or one to go on with.")
    ] = None,
    source: Annotated[
        Path | None, typer.Option(help="The data set's files, instead of a download.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(help="Rounds, instead of the file's.")] = None,
    seeds: Annotated[
        list[str] | None, typer.Option(help="Seeds, instead of the file's: 1 or 1,2,3.")
    ] = None,
    ray_address: Annotated[
        str | None, typer.Option(help="HOST:PORT of a Ray cluster that this machine is part of.")
    ] = None,
    workers: Annotated[
        int, typer.Option(help="The most cells at once; 0 fills the cores and GPUs.")
    ] = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells, their state and their cost.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Run a grid of scenes, strategies, methods, settings and seeds on Ray."""
    arguments = given(locals())
    arguments["seeds"] = None if seeds is None else _numbers(",".join(seeds))
    with showing_progress(verbose=arguments.pop("verbose")):
        cells = fedsift.sweep(**arguments)
    if dry_run:
        _show_plan(cells)
    else:
        say(f"All {len(cells)} cell(s) have finished. Next: fedsift report {out} --out report.html")


def _numbers(text: str) -> list[int]:
    try:
        return [int(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"Write --seeds as whole numbers, like 1,2,3, not '{text}'.") from None


def _show_plan(cells: list["CellStatus"]) -> None:
    points = [cell.recipe | cell.settings for cell in cells]
    keys = varying_keys(points)
    say(f"Every cell: {describe(points[0], [key for key in points[0] if key not in keys])}")
    keys = [key for key in keys if key != "rounds"]
    rows = []
    for cell, point in zip(cells, points, strict=True):
        rounds = f"{cell.rounds_done}/{cell.settings['rounds']}"
        seen = "?" if cell.samples is None else f"{cell.samples:,}"
        cost = "?" if cell.flops is None else _teraflops(cell.flops)
        rows.append([*(str(point.get(key, "")) for key in keys), cell.state, rounds, seen, cost])
    show_table([*keys, "state", "rounds", "samples", "TFLOP"], rows, left=len(keys) + 1)
    left = [(c, 1 - c.rounds_done / c.settings["rounds"]) for c in cells if not c.summary]
    say(f"{len(cells)} cell(s): {len(cells) - len(left)} finished, {len(left)} to run.")
    if any(cell.flops is None for cell, _ in left):
        say("The cost of your own data is known once its scenes have been built.")
    elif left:
        samples = sum((cell.samples or 0) * share for cell, share in left)
        flops = sum((cell.flops or 0) * share for cell, share in left)
        say(f"Still to train: {samples:,.0f} samples, about {_teraflops(flops)} TFLOP.")


def _teraflops(flops: float) -> str:
    return f"{flops / TERA:,.0f}" if flops >= 10 * TERA else f"{flops / TERA:.2g}"
