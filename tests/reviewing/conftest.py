import shutil
from contextlib import ExitStack, closing

import numpy as np
import pytest

import fedsift
from fedsift.reviewing.journal import open_journal
from fedsift.reviewing.ranking import gather_evidence
from fedsift.reviewing.session import Session
from noisy_data.storage.shard import open_shard
from tests.reviewing.clinic import CLASSES, MARKUP, true_rows
from tests.support import write_csv


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """A shard with a fifth of its labels wrong and markup in every text, and its linear head."""
    folder = tmp_path_factory.mktemp("clinic")
    other = dict(zip(CLASSES.values(), reversed(CLASSES.values()), strict=True))
    flips = np.random.default_rng(0).random(len(rows := true_rows())) < 0.2
    given = [
        row | {"outcome": other[row["outcome"]] if flip else row["outcome"], MARKUP: MARKUP}
        for row, flip in zip(rows, flips, strict=True)
    ]
    source = write_csv(folder / "rows.csv", given)
    fedsift.import_data(source, label_column="outcome", holdout=0.2, out=folder / "ward")
    fedsift.run(scene=folder / "ward", out=folder / "run", workers=1)
    return folder


@pytest.fixture
def start(clinic, tmp_path):
    """Return a function that ends the session before, and opens another in the same folder."""
    with ExitStack() as stack:

        def open_session(run=clinic / "run", shard=clinic / "ward"):
            stack.close()
            opened = open_shard(shard)
            journal = stack.enter_context(open_journal(tmp_path / "review", opened))
            evidence = gather_evidence(fedsift.load_model(run), opened)
            return stack.enter_context(closing(Session(evidence, journal)))

        yield open_session


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no browser: install Debian's chromium")
    from tests.reviewing.chromium import launched

    with launched(chromium) as running:
        yield running
