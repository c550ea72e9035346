"""When two spellings name the same class, column or category."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

MAX_NAMED = 10
WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")  # three zeros may be a thousand
INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def tidy(name: str) -> str:
    """Undo what editors and spreadsheets add: stray spaces, split accents, and 3.0 for 3."""
    name = " ".join(unicodedata.normalize("NFC", name).translate(INVISIBLE).split())
    whole = WHOLE_NUMBER.fullmatch(name)
    return whole[1] if whole else name


def name_key(name: str) -> str:
    return tidy(name).casefold()


def union(lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Each name once, in its first spelling."""
    spellings: dict[str, str] = {}
    for names in lists:
        for name in names:
            spellings.setdefault(name_key(name), name)
    return tuple(spellings.values())


def lacking(names: Sequence[str], among: Sequence[str]) -> list[str]:
    known = set(map(name_key, among))
    return [name for name in names if name_key(name) not in known]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(map(repr, names[:MAX_NAMED])) + more


def commonest(values: Mapping[str, Hashable]) -> str:
    """The first name that has the commonest value."""
    counts = Counter(values.values())
    return max(values, key=lambda name: counts[values[name]], default="")
