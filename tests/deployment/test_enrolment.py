"""Requests, approvals and renewals, as they change the parties' folders."""

import base64
import hashlib
import json
import re
import shutil
import stat
import tomllib
from datetime import UTC, datetime, timedelta

import pytest
import yaml

import fedsift
from fed_protocol.identity import public_half
from fedsift.deployment import expiry, provisioning
from fedsift.deployment.expiry import (
    ExpiryWatch,
    certificate_warning,
    expiry_dates,
    expiry_warnings,
)
from fedsift.deployment.fingerprints import (
    authority_fingerprints,
    client_fingerprints,
    describe_fingerprints,
    node_fingerprint,
)
from fedsift.deployment.folders import OPERATOR_LOCK, ClientFolder, CoordinatorFolder
from fedsift.deployment.keys import (
    Authority,
    certified_key,
    new_authority,
    node_key_pair,
    read_certificates,
)
from fedsift.deployment.letters import Invitation, Request
from fedsift_base.files import locked
from tests.deployment.operating import enrol, rotate_key
from tests.pages import enter

OTHER = "-".join(["abcd"] * 8)


@pytest.fixture(autouse=True)
def no_image_folders(monkeypatch):
    monkeypatch.setattr(provisioning, "write_image_context", lambda *_, **__: None)


@pytest.fixture
def hub(tmp_path):
    return CoordinatorFolder.find(fedsift.provision_init(host="hub.example", out=tmp_path / "fed"))


@pytest.fixture
def north(hub, tmp_path):
    enrol(hub.path, "north", tmp_path / "north")
    return ClientFolder(tmp_path / "north")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def edit(client, line):
    text = re.sub(f"^{line.split()[0]} = .*", line, client.settings_file.read_text(), flags=re.M)
    client.settings_file.write_text(text)


def fields_of(letter):
    body = letter.read_text().split("-----")[2]
    return json.loads(base64.b64decode(body)[:-4])


def rewritten(letter, **changes):
    """As another program might write it: whole, but with other fields."""
    content = json.dumps(fields_of(letter) | changes).encode()
    parts = letter.read_text().split("-----")
    parts[2] = base64.b64encode(content + hashlib.sha256(content).digest()[:4]).decode()
    path = letter.with_name("rewritten.txt")
    path.write_text("-----".join(parts))
    return path


def test_the_coordinator_gets_only_the_public_half(hub, north):
    key, request = north.key.read_bytes(), north.request("north")

    assert hub.public_keys() == {"north": public_half(key)}
    assert fields_of(request).keys() == {"format", "name", "key", "authorities", "signatures"}
    assert fields_of(request)["key"] == public_half(key).decode()
    assert "PRIVATE" not in str(fields_of(hub.invitation))
    assert not any(b"OPENSSH PRIVATE" in each for each in contents(hub.path.parent).values())
    assert north.authority.read_bytes() == hub.authority.read_bytes()
    assert (north.settings().name, north.settings().coordinator) == ("north", "hub.example:8443")
    assert stat.S_IMODE(north.path.stat().st_mode) == 0o700


def test_no_container_sees_the_authoritys_key(hub):
    fedsift.provision_renew(dir=hub.path, new_authority=True)
    services = yaml.safe_load((hub.path / "compose.yaml").read_text())["services"].values()
    mounted = {hub.path / each.split(":")[0] for service in services for each in service["volumes"]}

    assert hub.config in mounted
    for secret in (hub.authority_key, hub.next_authority_key, hub.operator):
        assert not any(secret.is_relative_to(each) for each in mounted)
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600


def test_the_commands_print_what_the_other_side_types(tmp_path, monkeypatch, capsys):
    def fingerprint_from(*words):
        enter(["fedsift", "provision", *words])
        return re.findall(r"\w{4}(?:-\w{4}){7}", capsys.readouterr().out)[0]

    monkeypatch.chdir(tmp_path)
    authority = fingerprint_from("init", "--host=hub.example", "--out=fed")
    heard = f"--fingerprint={authority.upper().replace('-', ' ')}"
    key = fingerprint_from(
        "request", "fed/coordinator/invitation.txt", "--name=a", "--out=a", heard
    )
    admitted = fingerprint_from("approve", "a/a-request.txt", "--dir=fed", f"--fingerprint={key}")

    assert admitted == key == node_fingerprint(ClientFolder(tmp_path / "a").key)
    assert fingerprint_from("fingerprints", "--dir=a") == authority != key


@pytest.mark.parametrize(
    ("typed", "cause"), [(OTHER, "does not have that"), ("abcd", "eight groups"), ("", "eight")]
)
def test_another_fingerprint_changes_nothing(typed, cause, hub, tmp_path):
    out = tmp_path / "north"
    with pytest.raises(fedsift.InputError, match=cause):
        fedsift.provision_request(hub.invitation, name="north", out=out, fingerprint=typed)
    request = fedsift.provision_request(hub.invitation, name="north", out=out)

    with pytest.raises(fedsift.InputError, match=cause):
        fedsift.provision_approve(request, dir=hub.path, fingerprint=typed)

    assert hub.public_keys() == {}


def test_a_key_is_never_written_over(hub, north):
    with pytest.raises(fedsift.InputError, match="not empty"):
        fedsift.provision_request(hub.invitation, name="north", out=north.path)


MAILED = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "quoted": lambda text: f"Grüße,\n> {text.replace(chr(10), chr(10) + '> ')}\n-- \nA".encode(),
    "one line": lambda text: text.replace("\n", "\N{NO-BREAK SPACE}").encode("cp1252"),
    "twice": lambda text: 2 * text.encode(),
}


@pytest.mark.parametrize("mail", MAILED.values(), ids=MAILED)
def test_a_mailed_file_reads_like_the_one_that_was_sent(mail, hub, north, tmp_path):
    for kind, sent in ((Invitation, hub.invitation), (Request, north.request("north"))):
        (tmp_path / "saved").write_bytes(mail(sent.read_text()))

        assert kind.read(tmp_path / "saved") == kind.read(sent)


def test_a_file_that_is_no_request_is_named(hub, north, tmp_path):
    text = north.request("north").read_text()
    place = text.index("-----\n") + 20
    enrol(hub.path, "south", tmp_path / "south")
    for content, cause in [
        (text[:-40], "no whole request"),
        (hub.invitation.read_text(), "no whole request"),
        (text[:place] + "AB"[text[place] == "A"] + text[place + 1 :], "is damaged"),
        (text + (tmp_path / "south/south-request.txt").read_text(), "holds 2 requests"),
        (text + " " * 2**16, "over 64 KiB"),
    ]:
        (tmp_path / "saved").write_text(content)
        with pytest.raises(fedsift.InputError, match=cause):
            fedsift.provision_approve(tmp_path / "saved", dir=hub.path)
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(fedsift.InputError, match="Cannot read"):
            fedsift.provision_approve(path, dir=hub.path)


def test_a_request_with_other_fields_admits_nobody(hub, north):
    before, wrong_curve = contents(hub.path), certified_key(read_certificates(hub.authority)[0])
    for changes, cause in [
        ({"name": "../north"}, "is damaged"),
        ({"name": "south\n"}, "is damaged"),
        ({"name": "server"}, "is taken"),
        ({"name": "south"}, "was changed"),
        ({"key": node_key_pair()[1].decode()}, "was changed"),
        ({"signatures": ["no hex"]}, "was changed"),
        ({"key": wrong_curve.decode()}, "is damaged"),
        ({"format": 2}, "Upgrade"),
        ({"format": "1"}, "is damaged"),
    ]:
        with pytest.raises(fedsift.InputError, match=cause):
            fedsift.provision_approve(rewritten(north.request("north"), **changes), dir=hub.path)

    assert contents(hub.path) == before


def test_an_invitation_cannot_write_settings_or_hide_an_authority(hub, tmp_path):
    def request(**changes):
        (known,) = authority_fingerprints(hub)
        invitation = rewritten(hub.invitation, **changes)
        fedsift.provision_request(invitation, name="a", out=tmp_path / "a", fingerprint=known)

    ours, another = hub.authority.read_text(), Authority().certificate.decode()
    for changes, cause in [
        ({"host": 'hub"\nallow-gradients = true\n#'}, "is damaged"),
        ({"host": "hub\n"}, "is damaged"),
        ({"port": "1\nx"}, "is damaged"),
        ({"authorities": ""}, "is damaged"),
        ({"authorities": ours + another}, "both fingerprints"),
    ]:
        with pytest.raises(fedsift.InputError, match=cause):
            request(**changes)

    request(authorities=ours + another.replace("CERTIFICATE", "TRUSTED CERTIFICATE"))

    assert ClientFolder(tmp_path / "a").authority.read_text() == ours


def test_a_request_for_another_federation_is_refused_until_it_takes_our_invitation(hub, tmp_path):
    other = fedsift.provision_init(host="hub.example", out=tmp_path / "other")
    request = enrol(other, "north", tmp_path / "north")
    with pytest.raises(fedsift.InputError, match="another invitation"):
        fedsift.provision_approve(request, dir=hub.path)

    fedsift.provision_renew(dir=tmp_path / "north", invitation=hub.invitation)

    assert fedsift.provision_approve(request, dir=hub.path) == "north"


def test_a_name_and_a_key_belong_to_one_client(hub, north, tmp_path):
    before = hub.public_keys()
    fedsift.provision_approve(north.request("north"), dir=hub.path)
    with pytest.raises(fedsift.InputError, match="a client already"):
        enrol(hub.path, "north", tmp_path / "namesake")
    edit(north, 'name = "south"')
    fedsift.provision_renew(dir=north.path, invitation=hub.invitation)
    with pytest.raises(fedsift.InputError, match="is that of north"):
        fedsift.provision_approve(north.request("south"), dir=hub.path)

    assert hub.public_keys() == before


def test_a_rotated_key_changes_at_the_switch_and_the_old_one_cannot_return(hub, north, tmp_path):
    old, first = north.key.read_bytes(), shutil.copy(north.request("north"), tmp_path)

    fedsift.provision_approve(fedsift.provision_renew(dir=north.path), dir=hub.path)
    fedsift.provision_renew(dir=north.path)  # by mistake, once more
    assert north.key.read_bytes() == old
    fedsift.provision_renew(dir=north.path, switch=True)

    assert hub.public_keys()["north"] == public_half(north.key.read_bytes()) != public_half(old)
    assert not north.next_key.exists()
    with pytest.raises(fedsift.InputError, match="revoked or replaced"):
        fedsift.provision_approve(first, dir=hub.path)


def test_a_client_that_lost_its_key_returns_once_that_is_revoked(hub, north, tmp_path):
    first = shutil.copy(north.request("north"), tmp_path)
    north.key.write_text("lost")
    with pytest.raises(fedsift.InputError, match="revoke it first"):
        rotate_key(hub.path, north.path)
    fedsift.provision_revoke("north", dir=hub.path)
    with pytest.raises(fedsift.InputError, match="revoked or replaced"):
        fedsift.provision_approve(first, dir=hub.path)

    rotate_key(hub.path, north.path)

    assert client_fingerprints(hub) == {"north": node_fingerprint(north.key)}


def test_peer_lists_agree_only_if_they_hold_the_clients_real_keys(hub, north, tmp_path):
    def list_at(folder):
        return re.search("peer list +(.*)", describe_fingerprints(folder.path))[1]

    enrol(hub.path, "south", tmp_path / "south")
    line = describe_fingerprints(hub.path).splitlines()[-1]
    assert list_at(north) == "empty"
    edit(north, line)
    assert north.settings().peers == tomllib.loads(line)["peers"] == client_fingerprints(hub)
    assert list_at(north) == list_at(hub)

    fedsift.provision_revoke("north", dir=hub.path)
    enrol(hub.path, "north", tmp_path / "namesake")
    edit(north, describe_fingerprints(hub.path).splitlines()[-1])

    assert list_at(north) != list_at(hub)


def test_a_renewal_changes_only_the_servers_and_the_operators_keys(hub, north):
    before = contents(hub.path)

    assert fedsift.provision_renew(dir=hub.path) is None

    changed = {name for name, content in contents(hub.path).items() if before.get(name) != content}
    assert changed == {
        "config/server.crt",
        "config/server.key",
        "config/operator.crt",
        "operator.pem",
    }
    read_certificates(hub.certificate)[0].verify_directly_issued_by(
        *read_certificates(north.authority)
    )


def test_the_authority_is_replaced_with_an_overlap(hub, north, tmp_path):
    (old,), server = authority_fingerprints(hub), hub.certificate.read_bytes()
    invitation = fedsift.provision_renew(dir=hub.path, new_authority=True)
    _, new = authority_fingerprints(hub)
    fedsift.provision_renew(dir=hub.path, new_authority=True)  # by mistake, once more
    assert hub.certificate.read_bytes() == server
    with pytest.raises(fedsift.InputError, match="both fingerprints"):
        fedsift.provision_renew(dir=north.path, invitation=invitation, fingerprint=old)
    fedsift.provision_renew(dir=north.path, invitation=invitation, fingerprint=new)
    late = fedsift.provision_request(
        invitation, name="late", out=tmp_path / "late", fingerprint=f"{old},{new}"
    )
    assert authority_fingerprints(north) == [old, new]

    fedsift.provision_renew(dir=hub.path, switch=True)

    assert fedsift.provision_approve(late, dir=hub.path) == "late"
    fedsift.provision_renew(dir=north.path, invitation=invitation)
    assert authority_fingerprints(north) == authority_fingerprints(hub) == [new]
    fedsift.provision_renew(dir=hub.path)
    read_certificates(hub.certificate)[0].verify_directly_issued_by(
        *read_certificates(north.authority)
    )


def test_a_renewal_that_cannot_be_done_says_why_and_changes_nothing(hub, north, tmp_path):
    def refused(cause, folder=hub.path, **steps):
        before = contents(tmp_path)
        with pytest.raises(fedsift.InputError, match=cause):
            fedsift.provision_renew(dir=folder, **steps)
        assert contents(tmp_path) == before

    refused("no folder that", tmp_path)
    refused("Take one", new_authority=True, switch=True)
    refused("Pass --invitation", fingerprint=OTHER)
    refused("for a client", invitation=hub.invitation)
    refused("for the coordinator", north.path, new_authority=True)
    refused("no next authority", switch=True)
    refused("no next key", north.path, switch=True)
    with locked(hub.runs / OPERATOR_LOCK, ""):
        refused("A run is going on")
    hub.authority_key.write_bytes(new_authority(datetime.now(UTC) - timedelta(hours=1)))
    refused("not the authority that the clients trust")
    hub.authority.write_bytes(Authority(hub.authority_key.read_bytes()).certificate)
    refused("expired on")
    hub.authority_key.write_bytes(b"")
    refused("is damaged")
    hub.authority_key.unlink()
    refused("Put it back")


def test_expiry_is_announced_well_ahead(hub, north):
    def after(days):
        return datetime.now(UTC) + timedelta(days=days, hours=-1)

    def warnings(folder, days):
        return " ".join(expiry_warnings(folder, after(days)))

    assert warnings(hub, 330) == warnings(north, 3280) == ""
    assert re.search("certificate expires on .* in 57 day.* provision renew", warnings(hub, 340))
    assert "certificate expired on" in warnings(hub, 400)
    assert re.search("authority expires .* --new-authority", warnings(hub, 3290))
    assert re.search("authority expires .* --invitation", warnings(north, 3290))
    assert certificate_warning(hub.certificate.read_bytes(), after(330)) is None
    assert "Ask the operator" in certificate_warning(hub.certificate.read_bytes(), after(340))


def test_no_certificate_outlasts_its_authority(hub):
    hub.authority_key.write_bytes(new_authority(datetime.now(UTC) + timedelta(days=30)))
    hub.authority.write_bytes(Authority(hub.authority_key.read_bytes()).certificate)

    fedsift.provision_renew(dir=hub.path)

    assert expiry_dates(hub)["server"] == expiry_dates(hub)["authority"]
    (warning,) = expiry_warnings(hub)
    assert "--new-authority" in warning


def test_a_served_party_warns_once_a_day(hub, monkeypatch, caplog):
    monkeypatch.setattr(expiry, "CERTIFICATE_NOTICE", timedelta(days=400))
    watch, start = ExpiryWatch(hub), expiry.time.time()

    for hours in (0, 1, 23, 25, 26):
        monkeypatch.setattr(expiry.time, "time", lambda hours=hours: start + 3600 * hours)
        watch.tick()

    assert caplog.text.count("certificate expires") == 2


def test_a_backbone_in_its_place_is_held_without_being_listed(north):
    for name in ("vit", ".vit.partial"):
        (north.config / "backbones" / name).mkdir(parents=True)
    (north.config / "backbones" / "notes.txt").touch()

    assert north.backbones() == ["auto", str(north.config / "backbones" / "vit")]
