"""The commands that set up and serve a deployment."""

import logging
from pathlib import Path
from typing import Annotated

import typer

import fedsift
from fedsift.cli.flags import ExplainedCommand
from fedsift.cli.terminal import say, showing_progress
from fedsift_base.events import log

Name = Annotated[str, typer.Argument(metavar="CLIENT", help="The client's name.")]
Folder = Annotated[Path, typer.Option("--dir", help="What `provision init` had as --out.")]
Party = Annotated[Path, typer.Option("--dir", help="The coordinator's folder, or a client's.")]
Out = Annotated[Path, typer.Option(help="The folder to write.")]
AuthorityFingerprint = Annotated[
    str | None, typer.Option(help="The authority's, as the operator has read it out to you.")
]

provision = typer.Typer(help="Make the keys and folders of a deployment.", no_args_is_help=True)


@provision.command(cls=ExplainedCommand)
def init(
    host: Annotated[
        str, typer.Option(help="Where clients reach the coordinator: NAME, or NAME:PORT.")
    ],
    out: Out,
    clients: Annotated[
        str | None,
        typer.Option(help="Clients whose keys and folders to make here too, with commas between."),
    ] = None,
) -> None:
    """Write the coordinator's folder, with an invitation for the institutions."""
    with showing_progress():
        fedsift.provision_init(host=host, clients=clients, out=out)
    say(f"Start the coordinator with `docker compose up -d` in {out / 'coordinator'}.")
    if clients:
        say(f"Send each client its own folder from {out / 'clients'}, privately: it holds a key.")


@provision.command(cls=ExplainedCommand)
def request(
    invitation: Annotated[Path, typer.Argument(help="The operator's invitation.txt.")],
    name: Annotated[str, typer.Option(help="This institution's name, such as north.")],
    out: Out,
    fingerprint: AuthorityFingerprint = None,
) -> None:
    """At an institution: write its folder and its key, and a request for the operator."""
    with showing_progress():
        fedsift.provision_request(invitation, name=name, out=out, fingerprint=fingerprint)


@provision.command(cls=ExplainedCommand)
def approve(
    request: Annotated[Path, typer.Argument(help="An institution's NAME-request.txt.")],
    folder: Folder,
    fingerprint: Annotated[
        str | None, typer.Option(help="The key's, as the institution has read it out to you.")
    ] = None,
) -> None:
    """Admit the public key in a request. A running coordinator does so at once."""
    with showing_progress():
        fedsift.provision_approve(request, dir=folder, fingerprint=fingerprint)


@provision.command(cls=ExplainedCommand)
def renew(
    folder: Party,
    new_authority: Annotated[
        bool, typer.Option("--new-authority", help="Coordinator: start to replace the authority.")
    ] = False,
    invitation: Annotated[
        Path | None, typer.Option(help="Client: trust the authorities in this invitation.")
    ] = None,
    fingerprint: AuthorityFingerprint = None,
    switch: Annotated[
        bool, typer.Option("--switch", help="Put the new authority, or client key, to use.")
    ] = False,
) -> None:
    """Renew the coordinator's keys and certificates, or make a client's next key."""
    with showing_progress():
        fedsift.provision_renew(
            dir=folder,
            new_authority=new_authority,
            invitation=invitation,
            fingerprint=fingerprint,
            switch=switch,
        )


@provision.command(cls=ExplainedCommand)
def fingerprints(folder: Party) -> None:
    """Show the fingerprints that the parties compare, and the list of peers."""
    from fedsift.deployment.fingerprints import describe_fingerprints

    say(describe_fingerprints(folder))


@provision.command(cls=ExplainedCommand)
def add(client: Name, folder: Folder) -> None:
    """Make a client's key and folder here. A running coordinator admits it at once."""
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
