"""When two spellings name the same class, column or category."""

import re
import unicodedata

WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")  # three zeros may be a thousand
INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def tidy(name: str) -> str:
    """Undo what editors and spreadsheets add: stray spaces, split accents, and 3.0 for 3."""
    name = " ".join(unicodedata.normalize("NFC", name).translate(INVISIBLE).split())
    whole = WHOLE_NUMBER.fullmatch(name)
    return whole[1] if whole else name


def name_key(name: str) -> str:
    return tidy(name).casefold()
