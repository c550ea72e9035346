"""Every kind of renewal, on a coordinator and a client that are running."""

import shutil
import ssl
from contextlib import closing

import httpx
import pytest

import fedsift
from fed_protocol.identity import public_half
from fedsift.deployment.flower_private import Control
from fedsift.deployment.folders import COORDINATOR, LOOPBACK, ClientFolder
from fedsift.deployment.keys import certified_key, read_certificates
from tests.deployment.operating import enrol, replace_authority, rotate_key, serves
from tests.loopback import Loopback, free_ports, operators_control
from tests.support import metrics, wait_until


@pytest.fixture(scope="module")
def site(nginx, tmp_path_factory):
    home = tmp_path_factory.mktemp("rotation")
    scene = fedsift.build("digits", out=home / "scene", clients=1, samples=100)
    root = fedsift.provision_init(host=f"{LOOPBACK}:{free_ports()}", out=home / "fed")
    enrol(root, "north", root / "clients" / "north")
    with Loopback(root, {"north": scene / "client-0"}, scene / "test") as loopback:
        yield loopback


def trains(site, out):
    fedsift.run(on=site.root, rounds=1, model="mlp", min_clients=1, out=out)
    return metrics(out)[0]["clients"]


def test_renewal_restarts_nothing_and_shuts_the_old_operator_key_out(site, tmp_path):
    coordinator = site.coordinator
    old_operator = shutil.copy(coordinator.operator, tmp_path)
    old_key = certified_key(read_certificates(coordinator.certificate)[0])

    fedsift.provision_renew(dir=site.root)

    assert certified_key(read_certificates(coordinator.certificate)[0]) != old_key
    assert trains(site, tmp_path / "run") == ["north"]
    assert serves(coordinator, ClientFolder(site.folder("north")).authority)
    address = f"{LOOPBACK}:{coordinator.manifest().control_port}"
    with (
        closing(Control(address, coordinator.authority, old_operator)) as control,
        pytest.raises(httpx.HTTPStatusError, match="403"),
    ):
        control.registered()
    for party in (COORDINATOR, "north"):
        assert "starts again" not in site.log(party).read_text()


def test_a_key_that_does_not_fit_is_named_and_the_earlier_one_serves_on(site):
    coordinator = site.coordinator
    wait_until(lambda: serves(coordinator, coordinator.authority))

    coordinator.key.write_bytes(coordinator.inner().key.read_bytes())

    wait_until(lambda: "do not load" in site.log(COORDINATOR).read_text())
    assert serves(coordinator, coordinator.authority)
    fedsift.provision_renew(dir=site.root)
    wait_until(lambda: serves(coordinator, coordinator.authority))


def test_the_authority_and_a_clients_key_are_replaced(site, tmp_path):
    north = ClientFolder(site.folder("north"))
    old_authority = shutil.copy(north.authority, tmp_path)

    replace_authority(site, ["north"], then=lambda name: rotate_key(site.root, site.folder(name)))

    assert trains(site, tmp_path / "run") == ["north"]
    with pytest.raises(ssl.SSLCertVerificationError):
        serves(site.coordinator, old_authority)
    with operators_control(site.coordinator) as control:
        (node,) = control.registered()
    assert node.public_key == public_half(north.key.read_bytes())
