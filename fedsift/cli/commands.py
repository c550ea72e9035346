"""The commands: each calls the verb of the same name, and shows its result."""

from pathlib import Path
from typing import Annotated, Any

import typer

import fedsift
from fed_protocol.settings import MOVABLE
from fedsift.cli import building, deploying, showing, sweeping, using
from fedsift.cli.argument_help import ExplainedCommand
from fedsift.cli.flags import Verbose, given, with_setting_flags
from fedsift.cli.terminal import showing_progress

ON_HELP = (
    "local (directly, on this machine), simulation (through `flwr run`, on Ray), or the folder "
    "of a coordinator that is being served."
)


app = typer.Typer(
    help="Federated learning on noisy labels and skewed data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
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


app.command(cls=ExplainedCommand)(showing.demo)
app.command(cls=ExplainedCommand)(building.build)
app.command("import", cls=ExplainedCommand)(building.import_data)
for command in (
    showing.inspect,
    run,
    resume,
    using.audit,
    using.predict,
    sweeping.sweep,
    showing.report,
    deploying.serve,
):
    app.command(cls=ExplainedCommand)(command)
app.add_typer(deploying.provision, name="provision")
