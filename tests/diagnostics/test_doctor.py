"""Each fault gets its own name. Those that need a real coordinator are in tests/deployment."""

import json
import shutil
import socket
import threading
from datetime import UTC, datetime, timedelta

import pytest
import torch
from typer.testing import CliRunner

import fedsift
from fedsift.cli import app
from fedsift.deployment import connecting
from fedsift.deployment.keys import Authority, read_authority
from fedsift.diagnostics import machine
from noisy_learning.backbones.finding import locate_held, resolve
from noisy_learning.training import gpu_check
from tests.diagnostics import servers
from tests.diagnostics.servers import PASSWORD, Tinyproxy, check_named, faults, serving
from tests.loopback import set_client_options
from tests.support import write_csv
from tests.tiny_backbones import write_text_model, write_timm_model

ORDER = "config shard backbone disk gpu name port proxy tls clock key http2 bundle"
DAY = 86400


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connecting, "ANSWER_SECONDS", 0.3)


@pytest.fixture
def shard(small_scene):
    return small_scene / "client-0"


def dialling(client, address):
    address = address if isinstance(address, str) else f"127.0.0.1:{address}"
    set_client_options(client.path, coordinator=address)
    return fedsift.doctor(client.path)


def issued(coordinator, authority=None, hosts=("127.0.0.1",), expiry=None):
    """Give the coordinator another certificate."""
    server = (authority or read_authority(coordinator.authority_key)).for_server(hosts, expiry)
    coordinator.certificate.write_bytes(server.certificate)
    coordinator.key.write_bytes(server.key)
    return coordinator.certificate, coordinator.key


def test_a_coordinator_that_is_down_is_named_with_its_address(client, shard):
    result = CliRunner().invoke(app, ["doctor", str(client.path), "--shard", str(shard)])
    as_json = CliRunner().invoke(app, ["doctor", str(client.path), "--json"])

    address = client.settings().coordinator
    assert result.exit_code == as_json.exit_code == 1
    assert (
        f"FAILED  port     The coordinator does not answer on {address}: nothing" in result.output
    )
    assert "fix      Ask its operator" in result.output
    found = json.loads(as_json.output)
    assert [check["name"] for check in found["checks"]] == ORDER.split()
    assert {check["outcome"] for check in found["checks"][7:]} == {"skipped"}
    assert found["ok"] is False


def test_its_own_operator_is_told_how_to_start_it(root):
    found = fedsift.doctor(root)

    assert faults(found) == {"port": "port-closed"}
    assert "fedsift serve" in check_named(found, "port").fix


def test_a_folder_of_no_party_is_refused(tmp_path, root):
    for verb in (fedsift.doctor, fedsift.status):
        with pytest.raises(fedsift.InputError, match="no folder that"):
            verb(tmp_path)
    with pytest.raises(fedsift.InputError, match="takes no --shard"):
        fedsift.doctor(root, shard=tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("client.toml", "format = ", "client.toml"),
        ("client.toml", "format = 1", "lacks name"),
        ("node.key", "", "node.key"),
        ("ca.crt", "<html>", "ca.crt"),
    ],
)
def test_a_damaged_config_is_named_and_ends_the_checks(file, content, cause, client):
    (client.config / file).write_text(content)

    first, *rest = fedsift.doctor(client.path).checks

    assert (first.outcome, first.code) == ("failed", "config")
    assert cause in first.detail
    assert [check.name for check in rest if check.outcome == "skipped"] == ORDER.split()[1:]


def test_an_impossible_port_is_a_fault_of_the_config(client):
    assert faults(dialling(client, 70_000)) == {"config": "config"}


def test_a_server_key_that_is_not_the_certificates_is_named(coordinator):
    coordinator.key.write_bytes(Authority().for_server(["localhost"]).key)

    found = fedsift.doctor(coordinator.path)

    assert faults(found) == {"config": "config"}
    with pytest.raises(fedsift.InputError) as error:
        fedsift.serve(coordinator.path)
    assert str(error.value) == f"{found.checks[0].detail} {found.checks[0].fix}"


def test_a_shard_that_was_cut_short_is_named(client, shard, tmp_path):
    copy = shutil.copytree(shard, tmp_path / "shard", copy_function=shutil.copyfile)
    (copy / "inputs.npy").write_bytes((shard / "inputs.npy").read_bytes()[:200])

    check = check_named(fedsift.doctor(client.path, shard=copy), "shard")

    assert check.outcome == "failed"
    assert "inputs.npy does not match its checksum" in check.detail


def test_a_backbone_is_handed_over_by_putting_its_folder_in_place(client, shard, tmp_path):
    def backbone():
        return check_named(fedsift.doctor(client.path, shard=shard), "backbone")

    theirs = write_timm_model(tmp_path / "vit")
    spec = resolve(str(theirs), "image").spec
    assert (backbone().outcome, backbone().code) == ("warning", "backbone-missing")
    assert str(client.config / "backbones") in backbone().fix

    ours = shutil.copytree(theirs, client.config / "backbones" / "any name")

    assert locate_held(spec, client.backbones()).folder == ours
    assert backbone().detail == f"It holds any name (checksum {spec.checksum[:12]})."
    (ours / "model.safetensors").write_bytes((theirs / "model.safetensors").read_bytes()[:-9])
    assert (backbone().outcome, backbone().code) == ("failed", "backbone-damaged")


def test_a_listed_backbone_that_is_not_there_fails(client, shard):
    set_client_options(client.path, backbones=["our-encoder"])

    assert faults(fedsift.doctor(client.path, shard=shard))["backbone"] == "backbone-missing"


def test_text_needs_a_backbone_for_text(client, tmp_path):
    rows = [{"body": f"note number {n}", "label": "ab"[n % 2]} for n in range(20)]
    table, shard = write_csv(tmp_path / "notes.csv", rows), tmp_path / "shard"
    fedsift.import_data(table, out=shard, text_column="body", label_column="label")
    (client.config / "backbones").mkdir()
    write_timm_model(client.config / "backbones" / "vit")
    assert faults(fedsift.doctor(client.path, shard=shard))["backbone"] == "backbone-missing"

    write_text_model(client.config / "backbones" / "bert")

    assert (
        "holds bert (" in check_named(fedsift.doctor(client.path, shard=shard), "backbone").detail
    )


@pytest.mark.parametrize(("free", "outcome"), [(1e6, "failed"), (1e9, "warning"), (1e10, "ok")])
def test_a_full_disk_is_named(free, outcome, client, monkeypatch):
    usage = shutil.disk_usage(client.path)._replace(free=free)
    monkeypatch.setattr(machine.shutil, "disk_usage", lambda path: usage)

    assert check_named(fedsift.doctor(client.path), "disk").outcome == outcome


def test_a_state_folder_that_cannot_be_written_is_named(client):
    client.state.write_text("not a folder")

    assert faults(fedsift.doctor(client.path))["disk"] == "disk-unwritable"


def test_a_gpu_that_is_not_there_is_named(client):
    set_client_options(client.path, device="cuda:99")

    assert faults(fedsift.doctor(client.path))["gpu"] == "gpu-missing"


@pytest.mark.parametrize(("starts", "outcome"), [(True, "failed"), (False, "warning")])
def test_a_gpu_that_runs_no_kernel_is_named(starts, outcome, client, monkeypatch):
    """If its driver cannot even start, `auto` computes on the CPU."""
    set_client_options(client.path, device="auto")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
    monkeypatch.setattr(gpu_check, "gpu_problem", lambda device: "No code. Install cu126.")

    assert faults(fedsift.doctor(client.path), outcome)["gpu"] == "gpu-unusable"


def test_an_unknown_name_is_named(client):
    assert faults(dialling(client, "hub.invalid:8443")) == {"name": "name-unknown"}


def test_a_resolver_that_hangs_is_not_waited_for(client, impatient, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **keywords: ended.wait())

    assert faults(dialling(client, "hub.invalid:8443")) == {"name": "name-unknown"}
    ended.set()


def test_a_firewall_that_drops_is_told_from_a_closed_port(client, impatient):
    with servers.dropping() as port:
        assert faults(dialling(client, port)) == {"port": "port-blocked"}


def test_a_port_that_says_nothing_is_named(client, impatient):
    with serving(servers.silent) as port:
        assert faults(dialling(client, port)) == {"tls": "silent"}


@pytest.mark.parametrize(
    ("handle", "code"), [(servers.hanging_up, "hung-up"), (servers.plain_http, "not-tls")]
)
def test_a_port_without_tls_is_named(handle, code, client):
    with serving(handle) as port:
        assert faults(dialling(client, port)) == {"tls": code}


def test_another_federations_folder_is_named(client, coordinator):
    with serving(servers.bad_gateway(*issued(coordinator, Authority()))) as port:
        found = dialling(client, port)

    assert faults(found) == {"tls": "wrong-authority"}
    assert "ca.crt is not this coordinator's" in check_named(found, "tls").detail


def test_a_certificate_for_another_name_is_named(client, coordinator):
    with serving(servers.bad_gateway(*issued(coordinator, hosts=["hub.invalid"]))) as port:
        assert faults(dialling(client, port)) == {"tls": "wrong-host"}


@pytest.mark.parametrize(("offset", "code"), [(0, "certificate-expired"), (-DAY / 2, "clock")])
def test_an_expired_certificate_is_told_from_a_clock_past_its_end(
    offset, code, client, coordinator
):
    files = issued(coordinator, expiry=datetime.now(UTC) - timedelta(hours=1))

    with serving(servers.bad_gateway(*files, offset)) as port:
        assert faults(dialling(client, port)) == {"tls": code}


def test_both_sides_are_warned_before_the_certificate_expires(client, coordinator):
    files = issued(coordinator, expiry=datetime.now(UTC) + timedelta(days=20))

    with serving(servers.bad_gateway(*files)) as port:
        assert faults(dialling(client, port), "warning") == {"tls": "expiry"}
    assert faults(fedsift.doctor(coordinator.path), "warning") == {"config": "expiry"}


@pytest.mark.parametrize(("offset", "side"), [(-60, "ahead of"), (600, "behind")])
def test_a_wrong_clock_is_named_and_not_blamed_on_the_key(offset, side, client, coordinator):
    with serving(servers.bad_gateway(coordinator.certificate, coordinator.key, offset)) as port:
        found = dialling(client, port)

    assert faults(found)["clock"] == "clock"
    assert f"s {side} the coordinator's" in check_named(found, "clock").detail
    assert check_named(found, "key").outcome == "skipped"


def test_a_superlink_that_is_down_is_not_blamed_on_the_key(client, coordinator):
    with serving(servers.bad_gateway(coordinator.certificate, coordinator.key, 200)) as port:
        found = dialling(client, port)

    assert check_named(found, "clock").outcome == "ok"
    assert faults(found)["key"] == "superlink-down"


@pytest.fixture(scope="module")
def tinyproxy(provisioned, tmp_path_factory):
    if not Tinyproxy.is_installed():
        pytest.skip("no tinyproxy: apt-get install tinyproxy-bin")
    port = json.loads((provisioned / "coordinator/config/coordinator.json").read_text())["port"]
    with Tinyproxy(tmp_path_factory.mktemp("proxy"), [port]) as proxy:
        yield proxy


@pytest.mark.parametrize(
    ("old", "new", "other_port", "fault"),
    [
        ("", "", 0, {"proxy": "proxy-cannot-reach"}),
        ("", "", 1, {"proxy": "proxy-forbids"}),
        (PASSWORD, f"{PASSWORD}-old", 0, {"proxy": "proxy-login"}),
        (f"clinic:{PASSWORD}@", "", 0, {"proxy": "proxy-login"}),
        ("127.0.0.1", "proxy.invalid", 0, {"name": "proxy-name"}),
        ("http:", "socks5:", 0, {"name": "proxy-setting"}),
        (PASSWORD, f"{PASSWORD}/x", 0, {"name": "proxy-setting"}),
    ],
)
def test_a_fault_of_the_proxy_is_named_without_its_password(
    old, new, other_port, fault, tinyproxy, client, coordinator, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", tinyproxy.url.replace(old, new))

    found = dialling(client, f"localhost:{coordinator.manifest().port + other_port}")

    assert faults(found) == fault
    assert PASSWORD not in found.model_dump_json()


def test_a_proxy_that_is_down_or_none_is_named(client, coordinator, impatient, monkeypatch):
    address = f"localhost:{coordinator.manifest().port}"
    monkeypatch.setenv("https_proxy", f"127.0.0.1:{coordinator.manifest().stream_port}")
    assert faults(dialling(client, address)) == {"port": "proxy-down"}

    with serving(servers.silent) as port:
        monkeypatch.setenv("https_proxy", f"127.0.0.1:{port}")
        assert faults(dialling(client, address)) == {"proxy": "proxy-silent"}
