"""The steps under "Folders from an earlier fedsift" in docs/deployment.md."""

import shutil

import pytest

import fedsift
from fed_protocol.identity import public_half
from fedsift.deployment.expiry import expiry_warnings
from fedsift.deployment.flower_private import build_bundle
from fedsift.deployment.folders import ClientFolder
from tests.deployment.operating import replace_authority, rotate_key, serves
from tests.loopback import Loopback, operators_control
from tests.support import metrics

NAME = "client-0"


def test_a_running_deployment_gets_an_authority_and_client_keys_of_its_own(nginx, stored, tmp_path):
    fed = shutil.copytree(stored / "fed", tmp_path / "fed")
    fedsift.provision_revoke("client-1", dir=fed)
    client = ClientFolder(fed / "clients" / NAME)
    operators_copy = client.key.read_bytes()
    pinned = f'bundles = ["{build_bundle().hash_str}",'
    client.settings_file.write_text(client.settings_file.read_text().replace("bundles = [", pinned))
    with pytest.raises(fedsift.InputError, match="kept none, replace the authority"):
        fedsift.provision_renew(dir=fed)

    with Loopback(fed, {NAME: stored / "scene" / NAME}, stored / "scene" / "test") as site:
        replace_authority(site, [NAME], then=lambda name: rotate_key(fed, site.folder(name)))
        fedsift.provision_renew(dir=fed)
        fedsift.run(on=fed, rounds=1, model="mlp", min_clients=1, out=tmp_path / "run")

        assert serves(site.coordinator, client.authority)
        with operators_control(site.coordinator) as control:
            (node,) = control.registered()

    assert metrics(tmp_path / "run")[0]["clients"] == [NAME]
    assert node.public_key == public_half(client.key.read_bytes()) != public_half(operators_copy)
    assert expiry_warnings(site.coordinator) == []


def test_a_client_can_still_be_added_the_earlier_way(stored, tmp_path):
    fed = shutil.copytree(stored / "fed", tmp_path / "fed")

    added = ClientFolder(fedsift.provision_add("east", dir=fed))

    earlier = ClientFolder(fed / "clients" / NAME)
    assert added.authority.read_bytes() == earlier.authority.read_bytes()
    assert added.settings().coordinator == earlier.settings().coordinator
