import itertools
import logging

import pytest

import fedsift
from noisy_data.storage.shard import open_shard


@pytest.fixture
def imported(tmp_path, caplog):
    """Return a function that imports into a new folder, and returns the shard."""
    caplog.set_level(logging.INFO, "fedsift")
    numbers = itertools.count()

    def run(path, **flags):
        out = tmp_path / f"out-{next(numbers)}" / "shard"
        return open_shard(fedsift.import_data(path, out=out, **flags))

    return run


@pytest.fixture
def refused(tmp_path):
    """Return a function that returns the message of an import that fails and leaves nothing."""

    def run(path, **flags):
        before = set(tmp_path.rglob("*"))
        with pytest.raises(fedsift.InputError) as caught:
            fedsift.import_data(path, out=tmp_path / "never", **flags)
        assert set(tmp_path.rglob("*")) == before
        return str(caught.value)

    return run
