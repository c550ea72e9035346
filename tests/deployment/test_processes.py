"""A real SuperLink, proxy and two SuperNodes on loopback, with TLS and node keys."""

import json
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack

import httpx
import psutil
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.proto.fleet_pb2 import ActivateNodeRequest
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

import fedsift
from fedsift.deployment import flower_private, launcher, services
from fedsift.deployment.flower_private import Control, build_bundle
from fedsift.deployment.folders import ClientFolder
from fedsift.deployment.journal import Journal
from fedsift.deployment.keys import node_key_pair
from fedsift.deployment.services import HEALTH_FILE
from fedsift.deployment.watching import Watcher
from fedsift.simulation.bundle import write_app
from tests.deployment.operating import (
    COUNTING,
    FOREVER,
    check_loss_and_return,
    fedsift_command,
    flags,
    watched_run,
)
from tests.diagnostics import servers
from tests.diagnostics.servers import PASSWORD, Tinyproxy, check_named, faults
from tests.loopback import Loopback, operators_control, set_client_options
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
    loopback = Loopback(root, shards, scene / "test", **options)
    loopback.proxy, port = None, loopback.coordinator.manifest().port
    loopback.variables["north"] = {HEALTH_FILE: str(root / "north.healthy")}
    with ExitStack() as stack:
        if Tinyproxy.is_installed():  # then south goes through it, in every test
            loopback.proxy = stack.enter_context(
                Tinyproxy(tmp_path_factory.mktemp("proxy"), [port])
            )
            names = "HTTPS_PROXY", "HTTP_PROXY", "http_proxy", "ALL_PROXY"
            loopback.variables["south"] = dict.fromkeys(names, loopback.proxy.url)
            set_client_options(loopback.folder("south"), coordinator=f"localhost:{port}")
        yield stack.enter_context(loopback)


@pytest.fixture(autouse=True)
def _no_proxy_of_this_machine(monkeypatch):
    servers.forget_proxies(monkeypatch)


@pytest.fixture
def spare(site, tmp_path):
    """A copy of north's folder, to break."""
    shutil.copytree(site.folder("north") / "config", tmp_path / "spare" / "config")
    return ClientFolder(tmp_path / "spare")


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
    for run in (fedsift.status(site.root).run, fedsift.status(site.folder("south")).run):
        assert (run.id, run.state, run.round, run.rounds) == (run_id, "finished", 3, 3)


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
    assert "has not pinned" in fedsift.status(site.root).errors[-1].text
    north = site.folder("north")
    wait_until(
        lambda: any("does not list" in each.text for each in fedsift.status(north).errors), 20
    )


class TestDuringARun:
    @pytest.fixture(scope="class")
    def run(self, site, tmp_path_factory):
        out = tmp_path_factory.mktemp("going") / "run"
        with watched_run(site.root, out, rounds=FOREVER, **PACED) as run:
            run.next_round(lambda line: line["clients"] == ["north", "south"])
            yield run
        assert fedsift.status(site.root).run.state == "stopped"

    def test_both_kinds_of_traffic_pass_the_sites_proxy_and_loopback_does_not(self, run, site):
        if not site.proxy:
            pytest.skip("no tinyproxy: apt-get install tinyproxy-bin")
        port = site.coordinator.manifest().port
        tunnel = f"CONNECT localhost:{port} HTTP/1.1"
        everyone = site.processes("south")
        (node,) = [each for each in everyone if each.cmdline()[3:4] == [flower_private.__name__]]
        (app,) = site.processes("south", "flwr-clientapp")

        for process in (node, app):  # Flower's HTTPS, and the gRPC stream
            wait_until(lambda: site.proxy.requests_of(process) == {tunnel}, 20)  # noqa: B023

        dialled = {c.raddr.port for each in everyone for c in each.net_connections() if c.raddr}
        assert port not in dialled
        assert {request for _, request in site.proxy.requests()} == {tunnel}
        said = site.log("south").read_text()
        assert f"through the proxy 127.0.0.1:{site.proxy.port}" in said
        assert PASSWORD not in said + fedsift.status(site.folder("south")).model_dump_json()
        assert not any(PASSWORD in word for each in everyone for word in each.cmdline())

    def test_doctor_passes_every_party_and_disturbs_none(self, run, site, monkeypatch):
        def sessions():
            with operators_control(site.coordinator) as control:
                return {(n.name, n.status, n.last_activated_at) for n in control.registered()}

        before, done = sessions(), len(run.rounds())
        found = {name: fedsift.doctor(site.folder(name)) for name in ("coordinator", "north")}
        for name, value in site.variables.get("south", {}).items():
            monkeypatch.setenv(name, value)
        found["south"] = fedsift.doctor(site.folder("south"))
        run.next_round()

        for diagnosis in found.values():
            assert not faults(diagnosis) | faults(diagnosis, "skipped")
        assert not site.proxy or "opens a tunnel" in check_named(found["south"], "proxy").detail
        assert sessions() == before
        assert not any(line["absent"] for line in run.rounds()[done:])

    def test_status_shows_who_is_connected_and_the_round(self, run, site):
        done = run.next_round(lambda line: line["round"] >= 2)["round"]
        run_id = json.loads((run.out / "config.json").read_text())["run_id"]
        north = site.folder("north")
        wait_until(lambda: (fedsift.status(north).run.round or 0) >= done, 20)

        hub, client = fedsift.status(site.root), fedsift.status(north)

        assert {each.name: each.connected for each in hub.clients} == {"north": True, "south": True}
        assert {(each.version, each.policy["allow-gradients"]) for each in hub.clients} == {
            (hub.version, True)
        }
        for side in (hub, client):
            assert (side.healthy, side.run.id, side.run.state) == (True, run_id, "going")
            assert done <= side.run.round < side.run.rounds == FOREVER
        assert (client.coordinator_version, client.expiry["server"]) == (
            hub.version,
            hub.expiry["server"],
        )


def test_doctor_and_serve_name_a_bundle_that_is_not_pinned(spare, caplog):
    set_client_options(spare.path, bundles=["0" * 64])

    found = fedsift.doctor(spare.path)

    assert faults(found) == {"bundle": "bundle-not-pinned"}
    assert build_bundle().hash_str in (cause := check_named(found, "bundle").detail)
    journal = Journal(spare.state)
    watcher = Watcher(spare, journal)
    wait_until(lambda: watcher.is_clear)
    journal.finish()
    assert caplog.text.count(cause) == 1


def test_doctor_names_a_network_without_http2(site, spare):
    with servers.serving(servers.without_http2(site.coordinator)) as port:
        set_client_options(spare.path, coordinator=f"127.0.0.1:{port}")

        assert faults(fedsift.doctor(spare.path)) == {"http2": "no-http2"}


def test_a_client_waits_for_its_key_to_be_admitted_and_says_when_it_is_revoked(site, tmp_path):
    def said(text):
        return site.log("late").read_text().count(text)

    folder, site.shards["late"] = site.folder("late"), site.shards["north"]
    request = fedsift.provision_request(site.coordinator.invitation, name="late", out=folder)
    found = fedsift.doctor(folder)
    assert faults(found) == {"key": "key-unknown"}
    cause = check_named(found, "key").detail
    site.start("late")
    try:
        wait_until(lambda: cause in (fedsift.status(folder).problem or ""))
        assert len(site.processes("late")) == 1
        fedsift.provision_approve(request, dir=site.root)
        wait_until(lambda: fedsift.status(folder).healthy)
        assert said(cause) == 1

        fedsift.provision_revoke("late", dir=site.root)

        wait_until(lambda: said(cause) == 2)
        wait_until(lambda: not fedsift.status(folder).healthy)
        assert faults(fedsift.doctor(folder)) == {"key": "key-unknown"}
        assert not said("\x1b") + said("Failed to activate")
    finally:
        site.kill("late")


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
        north, start = site.folder("north"), site.log("north").stat().st_size
        site.kill("coordinator")
        wait_until(lambda: "nothing listens" in (fedsift.status(north).problem or ""), 60)
        touched = (site.root / "north.healthy").stat().st_mtime
        time.sleep(3 * services.TICK_SECONDS)
        assert (site.root / "north.healthy").stat().st_mtime == touched
        said = site.log("north").read_bytes()[start:].decode()
        assert said.count("Lost the connection. The coordinator does not answer on") == 1
        assert "Connection attempt" not in said
        site.start("coordinator")

        assert run.process.wait(60) == 1
    assert f"fedsift resume {run.out}" in run.log.read_text()
    before = run.rounds()
    fedsift.resume(run.out, rounds=len(before) + 2)

    assert (site.root / "north.healthy").stat().st_mtime > touched
    assert metrics(run.out)[: len(before) - 1] == before[:-1]
    assert model_bytes(run.out) == model_bytes(train(scene=scene, rounds=len(before) + 2, **PACED))
