import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.loopback import free_ports
from tests.support import patients, write_csv

# The code comes from the history, so that no data, weights or keys need be committed.
COMMITS = {"0.1.0": "24dc187fde6a475b18116f531c9eba34e187b7b6"}
HERE = Path(__file__).parent


@pytest.fixture(scope="session", params=COMMITS.values(), ids=COMMITS)
def stored(request, tmp_path_factory):
    """What `program.py` stored under a release. Shared, so copy what you change.

    FEDSIFT_TEST_RELEASES may name a folder in which it is kept from one test run to the next.
    """
    sources = b"".join((HERE / name).read_bytes() for name in ("program.py", "user_code.py"))
    kept = os.environ.get("FEDSIFT_TEST_RELEASES") or tmp_path_factory.mktemp("release")
    home = Path(kept).resolve() / f"{request.param}-{hashlib.sha256(sources).hexdigest()[:8]}"
    code, folder = home / "code", home / "stored"
    if not (folder / "package").exists():
        shutil.rmtree(home, ignore_errors=True)
        run_release(request.param, code, folder)
    assert Path((folder / "package").read_text()).is_relative_to(code)
    return folder


def run_release(commit, code, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks commit {commit}")
    code.mkdir(parents=True)
    folder.mkdir()
    subprocess.run(["tar", "-xC", code], input=archive.stdout, check=True)
    write_csv(folder / "patients.csv", patients(300))
    command = [sys.executable, HERE / "program.py", f"127.0.0.1:{free_ports()}"]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(code)}, check=True)


@pytest.fixture(autouse=True)
def user_code_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
