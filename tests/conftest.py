import itertools
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

import fedsift
from fedsift.deployment.coordinator import find_nginx

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent

# A shell's background job ignores SIGINT, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FEDSIFT_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "mnist").is_dir():
        pytest.skip("no real data: set FEDSIFT_TEST_DATA to a folder that holds mnist/")
    return folder


@pytest.fixture(scope="session")
def nginx():
    try:
        find_nginx()
    except fedsift.InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def small_scene(tmp_path_factory):
    """Four noisy, lopsided clients on 300 digits. Shared, so leave it as it is."""
    return fedsift.build(
        "digits",
        out=tmp_path_factory.mktemp("small") / "scene",
        clients=4,
        partition="noniid-labeldir=0.5",
        noise="global-sym=0.2",
        samples=300,
    )


@pytest.fixture
def train(small_scene, tmp_path):
    """Return a function that runs two short rounds and returns the run's folder."""
    numbers = itertools.count()

    def run(**settings):
        out = tmp_path / f"run-{next(numbers)}"
        settings = {"scene": small_scene, "out": out, "rounds": 2, "batch_size": 32} | settings
        fedsift.run(**settings)
        return Path(settings["out"])

    return run


@pytest.fixture(scope="session", autouse=True)
def _private_embedding_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDSIFT_EMBEDDING_CACHE", str(tmp_path_factory.mktemp("embeddings")))
        yield
