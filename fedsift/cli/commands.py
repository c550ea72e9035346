"""The commands: each calls the verb of the same name, and shows its result."""

from pathlib import Path
from typing import Annotated, Any

import typer

import fedsift
from fed_protocol.settings import MOVABLE
from fedsift.cli import deploying
from fedsift.cli.flags import given, with_setting_flags
from fedsift.cli.terminal import say, show_table, showing_progress

MOST_CLASSES_SHOWN = 12
ON_HELP = (
    "local (directly, on this machine), simulation (through `flwr run`, on Ray), or the folder "
    "of a coordinator that is being served."
)

Force = Annotated[bool, typer.Option("--force", help="Replace what fedsift wrote in --out.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show tracebacks and Flower's output.")]

app = typer.Typer(
    help="Federated learning on noisy labels and skewed data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="Keep the scene and the runs here.")] = None,
    force: Force = False,
) -> None:
    """Compare the strategies on a noisy, skewed scene of small digits."""
    with showing_progress(brief=True):
        results = fedsift.demo(out, force=force)
    show_table(
        ["strategy", "method", "accuracy", "samples", "MB sent", "seconds"],
        (
            [
                *row,
                f"{s.accuracy:.1%}",
                f"{s.samples:,}",
                f"{s.bytes / 1e6:,.0f}",
                f"{s.seconds:.1f}",
            ]
            for row, s in results.items()
        ),
        left=2,
    )


@app.command()
def build(
    dataset: Annotated[
        str,
        typer.Argument(
            help="digits, mnist, fashion-mnist, svhn, cifar10, cifar100, cifar10n, cifar100n "
            "or clothing1m."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The scene folder to write.")],
    source: Annotated[
        Path | None, typer.Option(help="The data set's files, instead of a download.")
    ] = None,
    clients: Annotated[int, typer.Option(help="How many shards.")] = 10,
    partition: Annotated[
        str, typer.Option(help="iid, noniid-quantity=0.1, noniid-labeldir=0.1 or noniid-#label=3.")
    ] = "iid",
    noise: Annotated[
        str,
        typer.Option(
            help="clean, global-sym=0.4, global-asym=0.4, local-sym=0.3,0.5, local-asym=0.3,0.5, "
            "share-sym=SHARE,MIN,MAX, share-asym=SHARE,MIN,MAX, map=FILE,RATE, matrix=FILE, "
            "real or real=LABELSET."
        ),
    ] = "clean",
    split_on: Annotated[
        str, typer.Option(help="Partition on clean or corrupted labels.")
    ] = "clean",
    samples: Annotated[
        int | None, typer.Option(help="Use a random subset of this many training samples.")
    ] = None,
    holdout: Annotated[
        float, typer.Option(help="Share of each shard to set aside, for a deployment to score on.")
    ] = 0.0,
    seed: Annotated[int, typer.Option(help="Drives the partition and the noise.")] = 1,
    force: Force = False,
) -> None:
    """Split a data set among clients and corrupt its labels."""
    fedsift.build(
        dataset,
        out=out,
        source=source,
        clients=clients,
        partition=partition,
        noise=noise,
        split_on=split_on,
        samples=samples,
        holdout=holdout,
        seed=seed,
        force=force,
    )
    facts = fedsift.inspect(out)
    for note in facts.notes:
        say(f"Note: {note}")
    total = sum(client.size for client in facts.clients)
    flips = [client.flipped for client in facts.clients if client.flipped is not None]
    wrong = f", {sum(flips) / total:.1%} with a wrong label" if flips else ""
    say(f"Built {out}: {len(facts.clients)} clients, {total:,} samples{wrong}.")


@app.command()
def inspect(
    folder: Annotated[Path, typer.Argument(help="A scene or a shard.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
) -> None:
    """Check a scene or a shard, and show what each client holds."""
    facts = fedsift.inspect(folder)
    if as_json:
        print(facts.model_dump_json(indent=2))
        return
    recipe = facts.recipe or {"dataset": facts.dataset}
    say(", ".join(f"{k}: {v}" for k, v in recipe.items() if isinstance(v, str | int)))
    few = len(facts.classes) <= MOST_CLASSES_SHOWN
    show_table(
        ["client", "size", "wrong", *(facts.classes if few else ["classes"])],
        (
            [
                client.name,
                f"{client.size:,}",
                "?" if client.flipped is None else f"{client.flipped / client.size:.1%}",
                *map(str, client.class_counts if few else [sum(map(bool, client.class_counts))]),
            ]
            for client in facts.clients
        ),
    )
    for note in facts.notes:
        say(f"Note: {note}")


@app.command()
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


@app.command()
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


app.command()(deploying.serve)
app.add_typer(deploying.provision, name="provision")
