"""The two ways in which fedsift fails on purpose."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A user's mistake, found before any training. The message names the cause and the fix.

    Attributes:
        problems: Each mistake by itself, where several were found at once.
    """

    def __init__(self, *args: object, problems: Iterable[str] = ()) -> None:
        super().__init__(*args)
        self.problems = list(problems) or [str(self)]


class RunError(RuntimeError):
    """A run that started and could not finish. Its finished rounds are kept."""


class ResumableError(RunError):
    """Its message already says how to resume the run."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(f"Unknown {kind} '{name}'. {suggest(name, known)}")


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add the block's mistakes to `problems`, instead of raising them."""
    try:
        yield
    except InputError as error:
        problems += error.problems


def raise_all(problems: Iterable[str]) -> None:
    """Report every problem at once, and each once, so that they can be fixed in one go."""
    found = list(dict.fromkeys(problems))
    if len(found) == 1:
        raise InputError(found[0])
    if found:
        raise InputError("\n  - ".join([f"{len(found)} problems:", *found]), problems=found)
