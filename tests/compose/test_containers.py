"""`make test-compose`: the images and compose files, and faults on real containers."""

import json
import os
import secrets
import shutil
import sys

import pytest

import fedsift
from docker.demo import NAMES, Demo
from noisy_data.storage.shard import open_shard
from tests.compose.engine import Project, crash, docker, inspect, wait_until_healthy
from tests.conftest import ROOT
from tests.deployment.operating import FOREVER, check_loss_and_return, flags, watched_run
from tests.loopback import set_client_options, wait_until_online
from tests.support import STRATEGIES, metrics, model_bytes
from tests.tiny_backbones import write_timm_model

COUNTING = "plugins:Counting"
PACED = {"strategy": "chunked", "method": COUNTING, "batch_size": 128}
PLUGINS = ROOT / "tests" / "deployment"

pytestmark = pytest.mark.compose


class Containers(Demo):
    def id(self, service):
        return self.compose("ps", "-q", service).strip()

    def crash(self, service):
        crash(self.id(service))

    def train_alone(self, folder, **settings):
        """A local run in one container, as the image's build of PyTorch may not be this one."""
        options = f"--user={os.getuid()}", "-e", "PYTHONPATH=/opt/fedsift:/party/config"
        mounts = "-v", f"{self.scene}:/scene:ro", "-v", f"{folder}:{folder}"
        command = "run", *flags(scene="/scene", out=folder / "local", **settings)
        self.compose("run", "--rm", "-T", *options, *mounts, "client-0", *command)
        return folder / "local"


@pytest.fixture(scope="module")
def demo(images, tmp_path_factory):
    containers = Containers(tmp_path_factory.mktemp("demo"), f"fedsift-{secrets.token_hex(4)}")
    containers.prepare(allow_imports=[COUNTING])
    for config in containers.deployment.glob("**/config"):
        shutil.copy(PLUGINS / "plugins.py", config)
    sys.path.append(str(PLUGINS))
    try:
        containers.up()
        yield containers
    finally:
        sys.path.remove(str(PLUGINS))
        containers.down()


@pytest.fixture(scope="module")
def busy(demo, tmp_path_factory):
    """One long run, for the faults that it must survive."""
    out = tmp_path_factory.mktemp("busy") / "run"
    with watched_run(demo.deployment, out, rounds=FOREVER, **PACED) as run:
        yield run


def test_containers_are_healthy_unprivileged_and_see_only_their_own_shard(demo):
    for service in ("superlink", "executor", "proxy", *NAMES):
        container = demo.id(service)
        wait_until_healthy(container)
        assert docker("exec", container, "id", "-u") == "10001"
    for name in NAMES:
        facts = inspect(demo.id(name))
        binds = {(m["Source"], m["RW"]) for m in facts["Mounts"] if m["Type"] == "bind"}
        config = demo.deployment / "clients" / name / "config"
        assert binds == {(str(demo.scene / name), False), (str(config), False)}
        assert not facts["HostConfig"]["PortBindings"]


@pytest.mark.parametrize(
    ("strategy", "grid"), [*((name, "stream") for name in STRATEGIES), ("fedavg", "flower")]
)
def test_containers_get_the_local_weights(strategy, grid, demo, tmp_path):
    settings = {"strategy": strategy, "rounds": 2 if grid == "stream" else 1, "batch_size": 32}

    fedsift.run(on=demo.deployment, out=tmp_path / "run", grid=grid, **settings)

    assert model_bytes(tmp_path / "run") == model_bytes(demo.train_alone(tmp_path, **settings))
    run_id = json.loads((tmp_path / "run" / "config.json").read_text())["run_id"]
    docker("cp", f"{demo.id('client-1')}:/party/state/runs/{run_id}", tmp_path / "own")
    assert model_bytes(tmp_path / "own") == model_bytes(tmp_path / "run")


def test_containers_train_a_linear_head_on_a_backbone_that_they_hold(demo, tmp_path):
    backbone = write_timm_model(tmp_path / "vit")
    for file in backbone.iterdir():
        file.chmod(0o644)
    for name in NAMES:
        config = demo.deployment / "clients" / name / "config"
        shutil.copytree(backbone, config / "vit")
        set_client_options(config.parent, backbones=["vit"])
    demo.compose("restart", *NAMES)
    wait_until_online(demo.coordinator, set(NAMES))

    fedsift.run(on=demo.deployment, backbone=backbone, rounds=1, out=tmp_path / "run")
    fedsift.resume(tmp_path / "run", rounds=3)

    demo.train_alone(tmp_path, backbone=backbone)
    assert [line["absent"] for line in metrics(tmp_path / "run")] == [{}] * 3
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "local")
    assert fedsift.audit(tmp_path / "run", demo.scene / "client-0", out=tmp_path / "a.csv").exists()


def test_a_clients_network_reaches_only_the_proxy_and_can_submit_no_run(demo):
    manifest = demo.coordinator.manifest()
    (network,) = inspect(demo.id("superlink"))["NetworkSettings"]["Networks"].values()
    probe = f"""
import socket, httpx, ssl
tls = ssl.create_default_context(cafile="/party/config/ca.crt")
for path in ("control/start-run", "runtime/acquire-task"):
    print(httpx.post("https://proxy:{manifest.port}/v1/" + path, verify=tls).status_code)
for host in ("proxy", "{network["IPAddress"]}"):
    for port in range({manifest.port}, {manifest.port} + 4):
        with socket.socket() as own:
            own.settimeout(1)
            if own.connect_ex((host, port)) == 0:
                print(host, port)
"""

    said = docker("exec", demo.id("client-0"), "python", "-c", probe)

    assert said.splitlines() == ["403", "403", f"proxy {manifest.port}"]


def test_a_killed_executor_loses_no_finished_round(demo, tmp_path):
    with watched_run(demo.deployment, tmp_path / "run", rounds=FOREVER, **PACED) as run:
        run.next_round(lambda line: line["round"] >= 2)
        demo.crash("executor")

        assert run.process.wait(60) == 1
    before = run.rounds()
    fedsift.resume(run.out, rounds=len(before) + 2)

    assert metrics(run.out)[: len(before) - 1] == before[:-1]
    local = demo.train_alone(tmp_path, rounds=len(before) + 2, **PACED)
    assert model_bytes(run.out) == model_bytes(local)


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off"])
def test_a_client_drops_out_and_returns_by_itself(fault, demo, busy):
    container, network = demo.id("client-1"), f"{demo.project}_clients"
    begin, end = {
        "killed": (lambda: demo.crash("client-1"), lambda: None),
        "frozen": (lambda: docker("pause", container), lambda: docker("unpause", container)),
        "cut off": (
            lambda: docker("network", "disconnect", network, container),
            lambda: docker("network", "connect", network, container),
        ),
    }[fault]

    size = open_shard(demo.scene / "client-1").manifest.size
    check_loss_and_return(busy, "client-1", begin, end, size)


def test_training_goes_on_while_the_superlink_restarts(demo, busy):
    done = busy.next_round(lambda line: not line["absent"])["round"]

    demo.crash("superlink")

    busy.next_round(lambda line: line["round"] > done + 10)
    wait_until_online(demo.coordinator, set(NAMES))
    busy.next_round()
    assert [line["absent"] for line in busy.rounds()[done:] if line["absent"]] == []


def test_an_institution_joins_from_its_own_folder_and_is_revoked(demo, busy, tmp_path):
    folder = fedsift.provision_add("late", dir=demo.deployment).rename(tmp_path / "late")
    for file, old, new in [
        ("config/client.toml", "allow-gradients = false", "allow-gradients = true"),
        ("config/client.toml", "allow-imports = []", f'allow-imports = ["{COUNTING}"]'),
    ]:
        (folder / file).write_text((folder / file).read_text().replace(old, new))
    shutil.copy(PLUGINS / "plugins.py", folder / "config")
    late = Project(folder, f"{demo.project}-late", SHARD=demo.scene / "client-0")
    late.override(networks={"default": {"external": True, "name": f"{demo.project}_clients"}})
    compose = late.compose

    assert "nvidia" in compose("-f", "compose.yaml", "-f", "compose.gpu.yaml", "config")
    try:
        compose("up", "--detach")
        busy.next_round(lambda line: "late" in line["clients"])
        fedsift.provision_revoke("late", dir=demo.deployment)
        busy.next_round(lambda line: line["absent"].get("late") == "was revoked")
    finally:
        compose("down", "--volumes")
