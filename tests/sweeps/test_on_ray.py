"""Real sweeps on Ray: one on this machine, and one on a cluster of our own on loopback."""

import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import fedsift
from fedsift.simulation.guard import start_guarded
from fedsift.simulation.superlink import free_port, private_environment
from tests.conftest import ROOT
from tests.support import is_alive, metrics, model_bytes, wait_until
from tests.sweeps.rigs import assert_as_plain_runs, records, write_sweep

# It keeps state at each client. Files make it hang in round 3 of 4, or end its worker in round 4.
GATED = """
import os, pathlib, time
from my_base import Remembering

class Gated(Remembering):
    def loss(self, model, batch, state, moment):
        gate = pathlib.Path(os.environ.get("GATE", "/no/gate"))
        if moment.t >= 0.5 and gate.exists():
            gate.write_text(str(os.getpid()))
            time.sleep(600)
        if moment.t >= 0.75 and os.path.exists("crash-once"):
            os.remove("crash-once")
            os._exit(9)
        return super().loss(model, batch, state, moment)
"""
# Every Python process of the cluster notes the files that it opens or lists below one folder.
WATCHER = """
import os, sys
log = os.open({log!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def watch(event, arguments):
    if (event == "open" or event.startswith("os.")) and {below!r} in str(arguments[:1]):
        os.write(log, f"{{arguments[0]}}\\n".encode())

sys.addaudithook(watch)
"""


@pytest.fixture
def desk(here, monkeypatch):
    """The driver's folder, with a user's own method in it."""
    (desk := here / "driver").mkdir()
    (desk / "my_method.py").write_text(GATED)
    (desk / "my_base.py").write_text((ROOT / "tests" / "plugins.py").read_text())
    monkeypatch.chdir(desk)
    return desk


@contextmanager
def held_at_the_gate(gate, *flags, **environment):
    """Yield a sweep's process and its worker's, once a cell has done two of its four rounds."""
    gate.touch()
    command = [sys.executable, "-m", "fedsift", "sweep", "sweep.toml", "--out", "out", *flags]
    with subprocess.Popen(command, env=os.environ | environment) as process:
        try:
            wait_until(lambda: gate.read_text() or process.poll() is not None, seconds=300)
            yield process, psutil.Process(int(gate.read_text()))
        finally:
            process.kill()
    gate.unlink()


def test_a_sweep_that_is_killed_halfway_ends_with_the_same_figures(desk, here):
    text = """
        [[grid]]
        rounds = 5
        [[grid]]
        method = "my_method:Gated"
        rounds = 4
        [[grid]]
        method = ["my_base:Raising", "gce"]
    """
    file, gate, home = write_sweep(desk, text), here / "gate", here / "home"
    home.mkdir()
    with held_at_the_gate(gate, "--workers=1", GATE=str(gate), HOME=str(home)) as (process, worker):
        started = psutil.Process(process.pid).children(recursive=True)
        assert worker in started
        assert Path(worker.environ()["HOME"], "ray_bootstrap_config.yaml").is_file()
        with pytest.raises(fedsift.InputError, match="in use"):
            fedsift.sweep(file, out="out")
        process.kill()
    wait_until(lambda: not any(map(is_alive, started)), seconds=30)
    halfway = fedsift.sweep(file, out="out", dry_run=True)
    assert [cell.rounds_done for cell in halfway] == [5, 2, 0, 0]
    (desk / "crash-once").touch()
    importlib.import_module("sklearn")  # which sets two variables of its own
    kept, environment = [metrics(cell.run) for cell in halfway[:2]], dict(os.environ)

    with pytest.raises(fedsift.RunError, match="1 of 4 cell"):
        fedsift.sweep(file, out="out", workers=1)

    assert not (desk / "crash-once").exists()
    assert [bool(record["error"]) for record in records(desk / "out")] == [0, 0, 1, 0]
    assert [metrics(halfway[0].run), metrics(halfway[1].run)[:2]] == kept  # with their times
    assert_as_plain_runs(desk)
    assert list(home.iterdir()) == []
    assert dict(os.environ) == environment


@pytest.fixture
def cluster(here):
    """Yield the address of a Ray with one core, whose own folder is node/."""
    (node := here / "node").mkdir()
    watcher = WATCHER.format(log=str(here / "opened"), below=str(here))
    (node / "sitecustomize.py").write_text(watcher)
    own = {"PYTHONPATH": f"{node}{os.pathsep}{ROOT}", "TMPDIR": str(node), "GATE": f"{node}/gate"}
    environment, port = private_environment(node / "home") | own, free_port()
    # Ray's sockets lie in its folder, and their paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as short, (node / "log").open("wb") as log:
        command = f"""ray start --head --block --node-ip-address=127.0.0.1 --port={port}
            --num-cpus=1 --num-gpus=0 --object-store-memory={80 * 2**20} --temp-dir={short}
            --include-dashboard=false --include-log-monitor=false --no-monitor
            --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0"""
        with start_guarded(command.split(), environment, node, log) as guard:
            wait_until(lambda: guard.poll() or b"runtime started" in (node / "log").read_bytes())
            assert guard.poll() is None, (node / "log").read_text()
            yield f"127.0.0.1:{port}"


def test_a_cluster_needs_none_of_the_drivers_paths(cluster, desk, here, train):
    weights = desk / "first.safetensors"
    weights.write_bytes(model_bytes(train()))
    text = """
        init-weights = "first.safetensors"
        noise = "global-sym=0.2"
        rounds = 4
        method = "my_method:Gated"
        strategy = ["chunked", "weighted-fedavg"]
    """
    file = write_sweep(desk, text)

    def states():
        return [cell.state for cell in fedsift.sweep(file, out="out", dry_run=True)]

    with held_at_the_gate(here / "node" / "gate", "--ray-address", cluster) as (process, worker):
        wait_until(lambda: "started" in states())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
        wait_until(lambda: not is_alive(worker), seconds=60)
    assert states() == ["started", "new"]
    kept = metrics(desk / "out" / records(desk / "out")[0]["run"])

    first, _ = fedsift.sweep(file, out="out", ray_address=cluster)

    assert metrics(first.run)[: len(kept)] == kept  # with their times
    assert_as_plain_runs(desk)
    opened = (here / "opened").read_text().splitlines()
    assert [path for path in opened if not path.startswith(str(here / "node"))] == []
    for name in ("my_method.py", "first.safetensors", "client-0/inputs.npy", "metrics.jsonl"):
        assert any(path.endswith(name) for path in opened)
    assert not any("truth" in path for path in opened)
    assert len(list(here.glob("node/fedsift-node-*/scenes/*"))) == 1
    config = (first.run / "config.json").read_text()
    assert str(here / "node") not in config
    assert fedsift.resume(first.run, rounds=5).rounds == 5
    shard = Path(json.loads(config)["settings"]["scene"], "client-0")
    fedsift.audit(first.run, shard, out=desk / "audit.csv")
    assert len((desk / "audit.csv").read_text().splitlines()) == 1 + 30
