import itertools

import pytest

import fedsift
from tests.support import write_csv


@pytest.fixture
def warned(tmp_path):
    """Return a function that imports a path or rows, and returns the messages by kind."""
    numbers = itertools.count()

    def run(source, verb=fedsift.import_data, /, **flags):
        if isinstance(source, list):
            source = write_csv(tmp_path / "table.csv", source)
        found = {}
        for each in fedsift.inspect(
            verb(source, out=tmp_path / f"out-{next(numbers)}", **flags)
        ).warnings:
            found.setdefault(each.kind, []).append(each.message)
        return found

    return run
