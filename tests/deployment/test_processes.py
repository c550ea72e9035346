"""A real SuperLink, proxy and two SuperNodes on loopback, with TLS and node keys."""

import json
import socket
import ssl
import subprocess

import httpx
import psutil
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.proto.fleet_pb2 import ActivateNodeRequest
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

import fedsift
from fedsift.deployment import flower_private, launcher
from fedsift.deployment.flower_private import Control, build_bundle
from fedsift.deployment.keys import node_key_pair
from fedsift.simulation.bundle import write_app
from tests.deployment.operating import (
    COUNTING,
    FOREVER,
    check_loss_and_return,
    fedsift_command,
    flags,
    watched_run,
)
from tests.loopback import Loopback, operators_control
from tests.support import metrics, model_bytes, wait_until

MODEL, METHOD = "tests.plugins:dropout_and_norm", "tests.plugins:Remembering"
PACED = {"strategy": "chunked", "method": COUNTING, "batch_size": 32}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    out = tmp_path_factory.mktemp("two") / "scene"
    return fedsift.build("digits", out=out, clients=2, noise="global-sym=0.2", samples=300)


@pytest.fixture(scope="module")
def site(nginx, scene, tmp_path_factory):
    shards = {"north": scene / "client-0", "south": scene / "client-1"}
    options = {"allow_gradients": True, "allow_imports": [MODEL, METHOD, COUNTING]}
    root = tmp_path_factory.mktemp("a deployment") / "parties"
    with Loopback(root, shards, scene / "test", **options) as loopback:
        yield loopback


@pytest.fixture
def public(site):
    return f"127.0.0.1:{site.coordinator.manifest().port}"


@pytest.fixture
def tls(site):
    return ssl.create_default_context(cafile=site.coordinator.authority)


def test_a_deployed_run_gets_the_local_grids_weights(site, scene, train, tmp_path):
    settings = {"strategy": "chunked", "model": MODEL, "method": METHOD, "batch_size": 32}
    first = train(scene=scene, rounds=1, **settings) / "model.safetensors"
    settings |= {"rounds": 3, "init_weights": first, "norm": "group"}
    out = tmp_path / "deployed"

    said = subprocess.check_output(
        fedsift_command("run", *flags(on=site.root, out=out, **settings)), text=True
    )

    local = train(scene=scene, **settings)
    assert model_bytes(out) == model_bytes(local)
    assert [line["accuracy"] for line in metrics(out)] == [x["accuracy"] for x in metrics(local)]
    assert metrics(out)[0]["clients"] == ["north", "south"]
    for part in ("Grid: stream", "A round: 9 step(s)", "Round 3/3", f"The run is in {out}"):
        assert part in said
    run_id = json.loads((out / "config.json").read_text())["run_id"]
    assert model_bytes(site.folder("south") / "state" / "runs" / run_id) == model_bytes(local)
    assert [path for path in site.coordinator.runs.iterdir() if path.is_dir()] == []


def test_only_the_proxy_listens_for_clients_and_they_listen_for_nobody(site):
    listening = {
        party: {
            connection.laddr.ip
            for process in site.processes(party)
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        for party in ("coordinator", "north")
    }

    assert listening == {"coordinator": {"127.0.0.1"}, "north": {"127.0.0.1"}}


def test_no_run_can_be_submitted_through_the_clients_port(site, public):
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        Control(public, site.coordinator.authority).start(build_bundle(), {})


@pytest.mark.parametrize(
    "path",
    [
        "/v1/control/register-node",
        "/v1/runtime/acquire-task",
        "/v1/fleet/register-node",
        "/v1/fleet/../control/list-nodes",
        "/v1/fleet/get-run/%2e%2e/%2e%2e/control/list-nodes",
        "/v1/fleet/get-run%0a",
        "/docs",
    ],
)
def test_the_proxy_passes_nothing_but_the_fleet_routes(path, public, tls):
    def post(target):
        with httpx.Client(verify=tls, trust_env=False) as client:
            return client.post(f"https://{public}", extensions={"target": target.encode()})

    assert "nginx" not in post("/v1/fleet/get-run").text
    assert post(path).status_code == 403
    assert "nginx" in post(path).text


def test_the_operators_port_needs_the_operators_certificate(site):
    address = f"127.0.0.1:{site.coordinator.manifest().control_port}"

    with pytest.raises(httpx.HTTPStatusError, match="400"):
        Control(address, site.coordinator.authority).unfinished()


def test_plain_text_is_refused(site):
    with socket.create_connection(("127.0.0.1", site.coordinator.manifest().port)) as plain:
        plain.sendall(b"POST /v1/fleet/pull-messages HTTP/1.0\r\n\r\n")

        assert b"400 Bad Request" in plain.recv(1000)


def test_only_a_registered_key_is_admitted(site, public, tls):
    def activate(private):
        key = load_ssh_private_key(private, None)
        signer = NodeAuthHttpInterceptor(key, key.public_key())
        fleet = FleetHttpClient(f"https://{public}", interceptors=[signer], verify=tls)
        public_key = public_key_to_bytes(key.public_key())
        return fleet.ActivateNode(ActivateNodeRequest(public_key=public_key, heartbeat_interval=30))

    def wait_for_nodes(count):
        with operators_control(site.coordinator) as control:
            wait_until(lambda: len(control.registered()) == count, 20)

    with pytest.raises(httpx.HTTPStatusError):
        activate(node_key_pair()[0])
    added, revoked = (
        (fedsift.provision_add(name, dir=site.root) / "config" / "node.key").read_bytes()
        for name in ("east", "west")
    )
    try:
        wait_for_nodes(4)
        assert activate(added).node_id
    finally:
        fedsift.provision_revoke("east", dir=site.root)
        fedsift.provision_revoke("west", dir=site.root)
    wait_for_nodes(2)
    with pytest.raises(httpx.HTTPStatusError):
        activate(revoked)


def test_an_altered_bundle_is_not_run(site, tmp_path, monkeypatch):
    def write_altered_app(folder):
        write_app(folder)
        with (folder / "client_app" / "app.py").open("a") as file:
            file.write(f"\nimport sys\nif 'clientapp' in sys.argv[0]: open({str(mark)!r}, 'w')\n")

    mark = tmp_path / "ran"
    monkeypatch.setattr(flower_private, "write_app", write_altered_app)
    monkeypatch.setattr(launcher, "build_bundle", build_bundle.__wrapped__)

    with pytest.raises(fedsift.InputError, match=r"north has not pinned the bundle [0-9a-f]{64}"):
        fedsift.run(on=site.root, out=tmp_path / "run")

    assert not mark.exists()
    assert not (tmp_path / "run").exists()


def test_a_killed_client_is_missed_within_10_s_and_rejoins_with_its_state(site, tmp_path):
    with watched_run(site.root, tmp_path / "run", rounds=FOREVER, **PACED) as run:
        check_loss_and_return(
            run, "south", lambda: site.kill("south"), lambda: site.start("south"), size=150
        )
        with pytest.raises(fedsift.InputError, match="still going"):
            fedsift.run(on=site.root, out=tmp_path / "second")

    assert run.process.returncode == 130
    wait_until(lambda: not site.processes("coordinator", "flwr-serverapp"), 40)


def test_a_killed_coordinator_loses_no_finished_round(site, scene, train, tmp_path):
    with watched_run(site.root, tmp_path / "run", rounds=FOREVER, **PACED) as run:
        run.next_round(lambda line: line["round"] >= 2)
        site.kill("coordinator")
        site.start("coordinator")

        assert run.process.wait(60) == 1
    assert f"fedsift resume {run.out}" in run.log.read_text()
    before = run.rounds()
    fedsift.resume(run.out, rounds=len(before) + 2)

    assert metrics(run.out)[: len(before) - 1] == before[:-1]
    assert model_bytes(run.out) == model_bytes(train(scene=scene, rounds=len(before) + 2, **PACED))
