"""The two ways in which fedsift fails on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A user's mistake, found before any training. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run that started and could not finish. Its finished rounds are kept."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(f"Unknown {kind} '{name}'. {suggest(name, known)}")


def raise_all(problems: list[str]) -> None:
    """Report every problem at once, so that they can be fixed in one go."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        raise InputError("\n  - ".join([f"{len(problems)} problems:", *problems]))
