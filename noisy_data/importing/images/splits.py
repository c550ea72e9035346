"""Folders that hold a training part and a test part, and so are no classes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.importing.images.folders import shown
from noisy_data.importing.listing import quoted, some
from noisy_data.importing.tabular.columns import words
from noisy_data.schema.names import name_key

ENDING = r"(ing|set|data|images)?\d*\b"
TRAINING = re.compile(rf"\b(train|trainval|learn|entra.nement|entrenamiento){ENDING}")
SCORING = re.compile(rf"\b(test|val|valid|validation|dev|eval|evaluation|hold ?out|prueba){ENDING}")
FILLER = re.compile(r"\b(sets?|data|images|split|seg)\b")
PART = re.compile(r"(fold|split|batch|part|set|site|hospital) ?\w{1,2}")
FOLD = re.compile(r"(fold|split) ?\d+")


def refuse_splits(root: Path, files: Sequence[str], by_table: str) -> None:
    """Names decide, as `train` beside `truck` is a class. Equal subfolders alone draw a warning."""
    inner: dict[str, set[str]] = defaultdict(set)
    for top, *below in (shown(file).split("/") for file in files if "/" in file):
        inner[top].update(map(name_key, below[:-1][:1]))
    tops = sorted(inner)
    training, scoring = ([top for top in tops if p.search(words(top))] for p in (TRAINING, SCORING))
    are_bare = all(_is_split_name(words(top)) for top in tops)
    shared = set.intersection(*([each for each in inner.values() if each] or [set()]))
    repeat = len(shared) > 1 and sum(map(bool, inner.values())) > 1
    named = {*training, *scoring}
    is_pair = bool(training and scoring) and len(named) > 1 and 2 * len(named) >= len(tops)
    if are_bare or is_pair or (repeat and (named or all(PART.fullmatch(words(n)) for n in tops))):
        first = (training or tops)[0]
        rest = [top for top in scoring if top != first]
        test = f", and to `build` {quoted(str(root / rest[-1]))} as --test" if rest else ""
        raise InputError(
            f"The subfolders of {root} ({some(tops)}) do not look like classes, but like splits. "
            f"Pass each by itself: {quoted(str(root / first))} as PATH{test}. Or {by_table}. If "
            "they are classes, list them in --classes."
        )
    if repeat:
        log.warning(
            "The classes are %s. They all have the subfolders %s: if those are the classes, pass "
            "one of the folders in %s.",
            some(tops),
            some(sorted(shared)),
            root,
        )


def _is_split_name(name: str) -> bool:
    name = " ".join(FILLER.sub("", name).split()) if not FOLD.fullmatch(name) else name
    return any(pattern.fullmatch(name) for pattern in (TRAINING, SCORING, FOLD))
