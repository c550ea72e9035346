"""A key for each class, which stays the same throughout a review."""

import string
from collections.abc import Callable, Iterable, Sequence

PLAIN = "1234567890" + string.ascii_lowercase
KEYS = PLAIN + string.ascii_uppercase


def class_keys(classes: Sequence[str]) -> list[str]:
    """A class's initial if that is free, else another of its letters, else any key, else ""."""
    keys, free = [""] * len(classes), set(KEYS)
    choices: tuple[Callable[[str], Iterable[str]], ...] = (
        lambda name: name if len(name) == 1 else "",
        lambda name: name[:1],
        lambda name: name,
        lambda name: KEYS,
    )
    for choice in choices:
        for position, name in enumerate(classes):
            if not keys[position]:
                keys[position] = next((key for key in choice(name.lower()) if key in free), "")
                free.discard(keys[position])
    return keys
