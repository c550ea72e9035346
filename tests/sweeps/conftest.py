import sys

import pytest

import fedsift
from fedsift.sweeps import launcher
from fedsift.sweeps.worker import run_locally
from tests.sweeps.rigs import write_sweep


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder, and forget the modules that a test imports from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


@pytest.fixture
def ordered(here, monkeypatch):
    """Run cells in this process instead of on Ray. Return the list of those handed out."""
    cells = []

    def run_driver(spec, take):
        for cell in spec.cells:
            cells.append(cell)
            for event in run_locally(cell, spec.sweep, spec.cwd):
                take(event)

    monkeypatch.setattr(launcher, "run_driver", run_driver)
    return cells


@pytest.fixture
def sweep(here, ordered):
    """Return a function that sweeps a tiny scene, with further lines of TOML, into out/."""

    def run(text="", **flags):
        return fedsift.sweep(write_sweep(here, text), **{"out": here / "out"} | flags)

    return run
