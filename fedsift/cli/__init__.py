"""The `fedsift` command. It imports torch and Flower only once a command needs them."""

import sys

from fedsift.cli.commands import app
from fedsift.cli.terminal import complain
from fedsift_base.errors import InputError, RunError

BAD_INPUT, FAILED = 2, 1


def main() -> None:
    try:
        app(prog_name="fedsift")
    except InputError as error:
        complain(str(error))
        sys.exit(BAD_INPUT)
    except RunError as error:
        complain(str(error))
        sys.exit(FAILED)
