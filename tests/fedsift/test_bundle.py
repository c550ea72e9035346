"""The bundle that a client pins: all that a run executes, and no importer, data set or report."""

import ast
import io
import os
import subprocess
import sys
import zipfile

import pytest

from fedsift.deployment.flower_private import build_bundle
from fedsift_base.registry import APP_PACKAGES
from tests.conftest import ROOT
from tests.support import model_bytes

RUN = """
import sys
sys.modules["fedsift"] = None
from fed_protocol.settings import Settings
from server_app.app import new_launch, run_on_local_grid
given = {"scene": sys.argv[1], "out": sys.argv[2], "rounds": 2, "batch-size": 32, "workers": 1}
run_on_local_grid(new_launch(Settings.parse(given | {"method": "sift"}), "local"))
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] in sys.argv[3:]:
        print(module.__file__)
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    zipfile.ZipFile(io.BytesIO(build_bundle().content)).extractall(folder)
    return folder


def test_of_the_data_package_it_holds_only_the_stored_formats(bundle):
    assert {path.name for path in bundle.iterdir()} == {*APP_PACKAGES, "pyproject.toml", ".info"}
    data = {path.name for path in (bundle / "noisy_data").iterdir()}
    assert data == {"__init__.py", "csv_out.py", "schema", "storage"}


def test_no_import_in_it_reaches_for_what_was_left_out(bundle):
    def holds(root, name):
        path = root.joinpath(*name.split("."))
        return (path / "__init__.py").is_file() or path.with_suffix(".py").is_file()

    names = set()
    for file in bundle.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}

    assert "noisy_data.storage.shard" in names
    assert [name for name in names if holds(ROOT, name) and not holds(bundle, name)] == []


def test_it_trains_by_itself(bundle, small_scene, train, tmp_path):
    command = [sys.executable, "-B", "-c", RUN, small_scene, tmp_path / "run", *APP_PACKAGES]
    environment = os.environ | {"PYTHONPATH": str(bundle)}

    loaded = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).splitlines()

    assert str(bundle / "client_app" / "app.py") in loaded
    assert [file for file in loaded if not file.startswith(str(bundle))] == []
    assert model_bytes(tmp_path / "run") == model_bytes(train(method="sift"))
