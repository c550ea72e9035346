"""The `fedsift` command. Each subcommand calls the verb of the same name, and shows its result.

It imports torch and Flower only once a command needs them.
"""

import sys

import typer

from fedsift.cli import building, deploying, diagnosing, reviewing, showing, training, using
from fedsift.cli.flags import ExplainedCommand
from fedsift.cli.terminal import complain
from fedsift_base.errors import InputError, RunError

BAD_INPUT, FAILED = 2, 1

app = typer.Typer(
    help="Federated learning on noisy labels and skewed data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=ExplainedCommand)(showing.demo)
app.command(cls=ExplainedCommand)(building.build)
app.command("import", cls=ExplainedCommand)(building.import_data)
for command in (
    showing.inspect,
    training.run,
    training.resume,
    using.evaluate,
    using.audit,
    using.predict,
    reviewing.review,
    reviewing.export,
    training.sweep,
    showing.report,
    deploying.serve,
    diagnosing.doctor,
    diagnosing.status,
):
    app.command(cls=ExplainedCommand)(command)
app.add_typer(deploying.provision, name="provision")


def main() -> None:
    try:
        app(prog_name="fedsift")
    except (InputError, RunError) as error:
        complain(str(error))
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
