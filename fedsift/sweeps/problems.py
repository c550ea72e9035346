"""A sweep's mistakes, gathered so that each is named once however many cells share it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fedsift_base.errors import InputError, raise_all

LIST_HEADING = re.compile(r"\d+ problems:\n  - ")


class Problems:
    def __init__(self) -> None:
        self._found: dict[str, None] = {}

    def add(self, problem: str) -> None:
        self._found[problem] = None

    @contextmanager
    def noting(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            heading = LIST_HEADING.match(text := str(error))
            for problem in text[heading.end() :].split("\n  - ") if heading else [text]:
                self.add(f"{where}{problem}")

    def raise_all(self) -> None:
        raise_all(list(self._found))
