"""The commands that set up and serve a deployment."""

import logging
from pathlib import Path
from typing import Annotated

import typer

import fedsift
from fedsift.cli.flags import ExplainedCommand
from fedsift.cli.terminal import say
from fedsift_base.events import log

Name = Annotated[str, typer.Argument(metavar="CLIENT", help="The client's name.")]
Folder = Annotated[Path, typer.Option("--dir", help="What `provision init` had as --out.")]

provision = typer.Typer(help="Make the keys and folders of a deployment.", no_args_is_help=True)


@provision.command(cls=ExplainedCommand)
def init(
    host: Annotated[
        str, typer.Option(help="Where clients reach the coordinator: NAME, or NAME:PORT.")
    ],
    clients: Annotated[str, typer.Option(help="Their names, with commas between.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
) -> None:
    """Write a folder for the coordinator, and one for each client."""
    fedsift.provision_init(host=host, clients=clients, out=out)
    say(f"Start the coordinator with `docker compose up -d` in {out / 'coordinator'}.")
    say(f"Send each client its own folder from {out / 'clients'}, privately: it holds a key.")


@provision.command(cls=ExplainedCommand)
def add(client: Name, folder: Folder) -> None:
    """Write a new client's folder. A running coordinator admits it at once."""
    say(f"Send {fedsift.provision_add(client, dir=folder)} to {client}, privately: it holds a key.")


@provision.command(cls=ExplainedCommand)
def revoke(client: Name, folder: Folder) -> None:
    """Withdraw a client's key. A running coordinator shuts it out, even during a run."""
    fedsift.provision_revoke(client, dir=folder)
    say(f"Revoked {client}.")


def serve(
    folder: Annotated[Path, typer.Argument(help="A party's folder, from `fedsift provision`.")],
    shard: Annotated[Path | None, typer.Option(help="A client's data.")] = None,
) -> None:
    """Be the coordinator or a client, until stopped. The containers run this."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    fedsift.serve(folder, shard=shard)
