import socket
import stat
import subprocess
import sys

import pytest
import yaml

import fedsift
from fedsift.deployment import launcher
from fedsift.deployment.flower_private import build_bundle
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder
from tests.loopback import free_ports


@pytest.fixture
def root(tmp_path):
    host = f"127.0.0.1:{free_ports()}"
    return fedsift.provision_init(host=host, clients="a, b", out=tmp_path / "parties")


def secrets_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".py")
    return {str(p.relative_to(folder)) for p in files if b"PRIVATE KEY" in p.read_bytes()}


def test_each_party_holds_only_its_own_secrets_in_a_closed_folder(root):
    assert secrets_in(root) == {
        "coordinator/authority.pem",
        "coordinator/config/server.key",
        "coordinator/config/inner/server.key",
        "coordinator/operator.pem",
        "clients/a/config/node.key",
        "clients/b/config/node.key",
    }
    for party in ("coordinator", "clients/a"):
        assert stat.S_IMODE((root / party).stat().st_mode) == 0o700
    assert len(set(CoordinatorFolder.find(root).public_keys().values())) == 2


def test_a_client_starts_cautious_and_opens_no_port(root):
    settings = ClientFolder(root / "clients" / "a").settings()
    service = yaml.safe_load((root / "clients/a/compose.yaml").read_text())["services"]["client"]

    assert (settings.allow_gradients, settings.min_chunk, settings.allow_imports) == (False, 16, [])
    assert settings.bundles == [build_bundle().hash_str]
    assert "ports" not in service
    assert "${SHARD:-./shard}:/shard:ro" in service["volumes"]


def test_a_clients_folder_holds_the_code_that_it_pins(root):
    code = "from fedsift.deployment import flower_private as f; print(f.build_bundle().hash_str, f)"

    said = subprocess.check_output(
        [sys.executable, "-c", code], cwd=root / "clients/a/image/code", text=True
    )

    assert build_bundle().hash_str in said
    assert "image/code" in said


def test_a_revoked_name_can_be_added_again_with_a_new_key(root):
    coordinator = CoordinatorFolder.find(root)
    old = coordinator.public_keys()["a"]
    with pytest.raises(fedsift.InputError, match="a client already"):
        fedsift.provision_add("a", dir=root)

    fedsift.provision_revoke("a", dir=root)

    assert list(coordinator.public_keys()) == ["b"]
    with pytest.raises(fedsift.InputError, match="Unknown client 'a'"):
        fedsift.provision_revoke("a", dir=root)
    with pytest.raises(fedsift.InputError, match="Move it away"):
        fedsift.provision_add("a", dir=root)
    (root / "clients" / "a").rename(root / "old")
    fedsift.provision_add("a", dir=root)
    assert coordinator.public_keys()["a"] != old


@pytest.mark.parametrize(
    ("host", "clients", "cause"),
    [
        ("https://hub.example", "a", "--host must be"),
        ("hub.example:70000", "a", "--host must be"),
        ("hub.example", "a,a", "named twice"),
        ("hub.example", "../a", "cannot name a client"),
        ("hub.example", "", "cannot name a client"),
        ("hub.example", "server", "is taken"),
    ],
)
def test_bad_input_writes_nothing(host, clients, cause, tmp_path):
    with pytest.raises(fedsift.InputError, match=cause):
        fedsift.provision_init(host=host, clients=clients, out=tmp_path / "parties")

    assert list(tmp_path.iterdir()) == []


def test_keys_are_never_replaced(root):
    with pytest.raises(fedsift.InputError, match="not empty"):
        fedsift.provision_init(host="hub.example", clients="a", out=root)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("allow-gradients = false", 'allow-gradients = "no"', "allow-gradients"),
        ("allow-gradients", "allow-gradient", "Did you mean 'allow-gradients'"),
        ("min-chunk = 16", "min-chunk = 0", "min-chunk"),
        ("format = 1", "format = 2", "Upgrade"),
        ("bundles =", "# bundles =", "lacks bundles"),
    ],
)
def test_a_mistake_in_client_toml_is_named(old, new, cause, root, small_scene):
    file = ClientFolder(root / "clients" / "a").settings_file
    file.write_text(file.read_text().replace(old, new))

    with pytest.raises(fedsift.InputError, match=cause):
        fedsift.serve(root / "clients" / "a", shard=small_scene / "client-0")


def test_serving_names_what_is_missing(root, tmp_path):
    for folder, shard, cause in [
        (tmp_path, None, "no folder that"),
        (root / "clients" / "a", None, "Pass --shard"),
        (root / "clients" / "a", tmp_path, "not a shard"),
        (root, tmp_path, "takes no --shard"),
    ]:
        with pytest.raises(fedsift.InputError, match=cause):
            fedsift.serve(folder, shard=shard)


def test_a_port_in_use_is_named(root, monkeypatch):
    monkeypatch.setattr("fedsift.deployment.coordinator.find_nginx", lambda: "nginx")
    port = CoordinatorFolder.find(root).manifest().port

    with socket.create_server(("127.0.0.1", port)), pytest.raises(fedsift.InputError) as error:
        fedsift.serve(root)

    assert f"port {port}" in str(error.value)


def test_a_run_that_cannot_start_says_why(root, tmp_path, small_scene, monkeypatch):
    monkeypatch.setattr(launcher, "REACH_SECONDS", 0)
    out = tmp_path / "run"
    for settings, cause in [
        ({"on": root, "out": out}, "does not answer"),
        ({"on": root, "out": out, "scene": small_scene}, "has no --scene"),
        ({"on": root, "out": root}, "is not a run"),
        ({"on": root}, "Pass --out"),
        ({"on": tmp_path, "out": out}, "coordinator's folder"),
        ({"scene": small_scene, "out": out, "grid": "stream"}, "deployment"),
    ]:
        with pytest.raises(fedsift.InputError, match=cause):
            fedsift.run(**settings)
    assert not out.exists()
