"""The commands that make scenes and shards."""

from pathlib import Path
from typing import Annotated

import typer

import fedsift
from fedsift.cli.flags import Force
from fedsift.cli.terminal import say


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
