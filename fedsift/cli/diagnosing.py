"""The commands that look into a party of a deployment."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedsift
from fedsift.cli.terminal import say

if TYPE_CHECKING:  # they import Flower
    from fedsift.deployment.run_record import RunRecord
    from fedsift.diagnostics.overview import Member

Folder = Annotated[Path, typer.Argument(help="A party's folder, from `fedsift provision`.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

CONNECTION = {True: "connected", False: "not connected", None: "unknown"}
TIME = "%Y-%m-%d %H:%M:%S UTC"


def doctor(
    folder: Folder,
    shard: Annotated[
        Path | None, typer.Option(help="A client's data. Default: the last that it served.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a client or a coordinator, and give each fault's cause and fix."""
    found = fedsift.doctor(folder, shard=shard)
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
    else:
        for check in found.checks:
            outcome = "FAILED" if check.outcome == "failed" else check.outcome
            say(f"{outcome:8}{check.name:9}{check.detail}")
            if check.fix:
                say(f"{'':8}{'fix':9}{check.fix}")
        failed = [check.name for check in found.checks if check.outcome == "failed"]
        say(f"Failed: {', '.join(failed)}." if failed else "No check failed.")
    raise typer.Exit(0 if found.ok else 1)


def status(folder: Folder, as_json: Json = False) -> None:
    """Show who is connected, versions, policies, the run, last errors and certificates' expiry."""
    found = fedsift.status(folder)
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
        raise typer.Exit(0 if found.healthy else 1)
    is_client = found.side == "client"
    subject = "A client of" if is_client else "The coordinator on"
    say(f"{subject} {found.coordinator}: {'healthy' if found.healthy else 'NOT healthy'}.")
    if found.problem:
        say(found.problem)
    say(f"Installed here: fedsift {found.version}, bundle {found.bundle}")
    if is_client and found.coordinator_version:
        say(f"The coordinator: fedsift {found.coordinator_version}")
    for member in found.clients:
        _show_member(member)
    _show_run(found.run)
    say("Expiry: " + ", ".join(f"{name} {day:%Y-%m-%d}" for name, day in found.expiry.items()))
    for warning in found.warnings:
        say(f"Warning: {warning}")
    say("Last errors:" if found.errors else "Last errors: none")
    for error in found.errors:
        say(f"  {error.time:{TIME}}  " + error.text.replace("\n", "\n    "))
    raise typer.Exit(0 if found.healthy else 1)


def _show_member(member: "Member") -> None:
    version = f", fedsift {member.version}" if member.version else ""
    seen = f" (as of {member.seen})" if member.seen else ""
    say(f"Client {member.name}: {CONNECTION[member.connected]}{version}{seen}")
    rules = {key: value for key, value in member.policy.items() if key != "bundles"}
    shown = [f"{key} = {json.dumps(value)}" for key, value in rules.items() if value is not None]
    say(f"  Policy: {', '.join(shown) or 'not known until a run has met it'}")
    if budget := member.budget:
        left = "" if budget.left is None else f", {budget.left:.3g} of {budget.epsilon:g} left"
        say(f"  Privacy: epsilon {budget.spent:.3g} spent{left}, at delta {budget.delta:g}")


def _show_run(run: "RunRecord | None") -> None:
    if run is None:
        say("Run: none yet")
        return
    progress = f", round {run.round} of {run.rounds}" if run.round else ""
    say(f"Run{f' {run.id}' if run.id else ''}: {run.state}{progress}")
    if run.folder:
        say(f"  Folder: {run.folder}")
    for name, reason in run.absent.items():
        say(f"  Absent from that round: {name} {reason}")
