"""Three institutions, each with its own key, folder and compose project, train on real data.

They pin each other's keys, and answer only under secure aggregation.
"""

import base64
import json
import re
import secrets
import shutil
import socket
import ssl
import subprocess
import tarfile
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

import fedsift
from fedsift.deployment.fingerprints import client_fingerprints
from fedsift.deployment.folders import LOOPBACK, ClientFolder, CoordinatorFolder
from tests.compose.engine import (
    Project,
    crash,
    docker,
    inspect,
    open_to_containers,
    wait_until_healthy,
)
from tests.deployment.operating import FOREVER, fedsift_command, watched_run
from tests.loopback import free_ports, set_client_options, wait_until_online
from tests.support import metrics, model_bytes, read_csv, wait_until, write_csv

pytestmark = pytest.mark.compose

HOST = "hub.example"
NAMES = ("cleveland", "hungarian", "switzerland")
PARTS = ("superlink", "executor", "proxy")
PHOTOS_EACH = 120
BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"
# Nothing listens there, so a client connects only if NO_PROXY has reached it too.
DEAD_PROXY = f"http://{LOOPBACK}:9"


class Federation:
    def __init__(self, root, build):
        self.root, self.build, self.name = root, build, f"fedsift-{secrets.token_hex(4)}"
        self.mail = root / "mail"  # all that passes between the parties by hand
        self.mail.mkdir()
        self.fed = fedsift.provision_init(host=f"{HOST}:{free_ports()}", out=root / "fed")
        self.coordinator = CoordinatorFolder.find(self.fed)
        self.hub = Project(self.coordinator.path, self.name, INTERFACE=LOOPBACK, NO_PROXY="*")
        self.outside = {"external": True, "name": f"{self.name}-outside"}
        proxy = {"networks": {"default": {}, "outside": {"aliases": [HOST]}}}
        self.hub.override(services={"proxy": proxy}, networks={"outside": self.outside})
        invitation = shutil.copy(self.coordinator.invitation, self.mail)
        self.sites = {name: self._join(name, invitation) for name in NAMES}
        peers = client_fingerprints(self.coordinator)
        for site in self.sites.values():
            set_client_options(site.folder, peers=peers, require_secure_aggregation=True)

    def _join(self, name, invitation):
        request = fedsift.provision_request(invitation, name=name, out=self.root / name)
        fedsift.provision_approve(shutil.copy(request, self.mail), dir=self.fed)
        variables = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), DEAD_PROXY)
        variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), HOST)
        variables |= self.build | {"RUN_AS": 10001 + NAMES.index(name)}
        site = Project(self.root / name, f"{self.name}-{name}", **variables)
        site.override(services={"client": {"image": site.name}}, networks={"default": self.outside})
        return site

    def serve(self, shards):
        """Have each institution serve its folder in `shards`."""
        open_to_containers(shards)
        for name, site in self.sites.items():
            site.variables["SHARD"] = shards / name
            site.compose("up", "--detach")
        for site in self.sites.values():
            wait_until_healthy(site.id())
        wait_until_online(self.coordinator, set(NAMES))

    def run(self, out, **settings):
        fedsift.run(on=self.fed, out=out, secure_aggregation=True, **settings)
        assert all(sorted(line["clients"]) == list(NAMES) for line in metrics(out))
        return json.loads((out / "summary.json").read_text())

    def containers(self):
        return [*map(self.hub.id, PARTS), *(site.id() for site in self.sites.values())]

    def served_certificate(self):
        context = ssl.create_default_context(cafile=self.root / NAMES[0] / "config" / "ca.crt")
        address = LOOPBACK, self.coordinator.manifest().port
        with context.wrap_socket(socket.create_connection(address), server_hostname=HOST) as tls:
            return tls.getpeercert()["serialNumber"]


@pytest.fixture(scope="module")
def federation(images, real_data, tmp_path_factory):
    made = Federation(tmp_path_factory.mktemp("federation"), images)
    with ExitStack() as stack:
        docker("network", "create", "--internal", made.outside["name"])
        stack.callback(docker, "network", "rm", made.outside["name"])
        stack.callback(made.hub.compose, "down", "--volumes")
        for site in made.sites.values():
            stack.callback(site.compose, "down", "--volumes", "--rmi", "all")
        made.hub.compose("up", "--detach", "--no-build")
        yield made


@pytest.fixture(scope="module")
def heart(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("heart")
    rows = read_csv(real_data / "heart" / "heart.csv")
    for name in NAMES:
        table = write_csv(folder / f"{name}.csv", [row for row in rows if row["site"] == name])
        fedsift.import_data(table, ignore=["site"], holdout=0.25, out=folder / "shards" / name)
    return folder / "shards"


@pytest.fixture(scope="module")
def photos(real_data, tmp_path_factory):
    """CIFAR-10N's first photos, with the labels that most of their annotators gave."""
    folder = tmp_path_factory.mktemp("photos")
    with tarfile.open(real_data / "cifar10n.tar.xz") as archive:
        archive.extract("cifar10n/train.csv", folder, filter="data")
        rows = read_csv(folder / "cifar10n" / "train.csv")[: PHOTOS_EACH * len(NAMES)]
        for number, row in enumerate(rows):
            copy = folder / NAMES[number % len(NAMES)] / row["aggregate"] / f"{number}.jpg"
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(archive.extractfile(f"cifar10n/{row['file']}").read())
    for name in NAMES:
        fedsift.import_data(folder / name, holdout=0.25, out=folder / "shards" / name)
    return folder / "shards"


def test_they_train_on_heart_before_and_after_the_certificates_are_renewed(
    federation, heart, tmp_path
):
    federation.serve(heart)
    first = federation.run(tmp_path / "first")
    certificate = federation.served_certificate()
    starts = [inspect(each)["State"]["StartedAt"] for each in federation.containers()]

    fedsift.provision_renew(dir=federation.fed)

    wait_until(lambda: federation.served_certificate() != certificate)
    wait_until_online(federation.coordinator, set(NAMES))
    federation.run(tmp_path / "second")
    print(f"heart: accuracy {first['accuracy']:.3f}, majority {first['majority_accuracy']:.3f}")
    assert first["accuracy"] > first["majority_accuracy"] + 0.15
    assert model_bytes(tmp_path / "second") == model_bytes(tmp_path / "first")
    assert [inspect(each)["State"]["StartedAt"] for each in federation.containers()] == starts


def test_they_refuse_a_run_without_secure_aggregation(federation, heart, tmp_path):
    federation.serve(heart)

    with pytest.raises(fedsift.InputError, match=r"secure.aggregation"):
        fedsift.run(on=federation.fed, out=tmp_path / "run")


def test_the_run_waits_for_a_killed_institution_and_loses_nothing(federation, heart, tmp_path):
    federation.serve(heart)
    settings = {"strategy": "weighted-fedavg", "model": "mlp", "batch_size": 32}
    container = federation.sites["hungarian"].id()
    started = inspect(container)["State"]["StartedAt"]
    (tmp_path / "run.toml").write_text("secure-aggregation = true\n")

    with watched_run(
        federation.fed, tmp_path / "run", config=tmp_path / "run.toml", rounds=FOREVER, **settings
    ) as run:
        run.next_round()
        crash(container)
        run.wait_for(lambda: inspect(container)["State"]["StartedAt"] != started)
        done = len(run.rounds())
        run.wait_for(lambda: len(run.rounds()) > done + 2, seconds=400)
    rounds = len(run.rounds()) + 1
    fedsift.resume(run.out, rounds=rounds)

    assert re.search(r"Playing round \d+ again", run.log.read_text())
    assert [sorted(line["clients"]) for line in metrics(run.out)] == [list(NAMES)] * rounds
    federation.run(tmp_path / "unbroken", rounds=rounds, **settings)
    assert model_bytes(run.out) == model_bytes(tmp_path / "unbroken")


def test_health_doctor_and_status_agree_on_each_side(federation, heart):
    federation.serve(heart)
    client = federation.sites["hungarian"].id()

    docker("exec", client, "fedsift", "doctor", "/party", "--shard", "/shard")
    own = json.loads(docker("exec", client, "fedsift", "status", "/party", "--json"))
    hubs = subprocess.check_output(fedsift_command("status", federation.fed, "--json"), text=True)

    assert [(each["name"], each["connected"]) for each in own["clients"]] == [("hungarian", True)]
    assert all(name in hubs for name in NAMES)
    assert docker("exec", client, "printenv", "HTTPS_PROXY", "NO_PROXY").split() == [
        DEAD_PROXY,
        HOST,
    ]
    federation.hub.compose("stop", "proxy")
    try:
        wait_until_healthy(client, "unhealthy")
    finally:
        federation.hub.compose("start", "proxy")
    for container in federation.containers():
        wait_until_healthy(container)


def test_they_train_on_photos_with_a_backbone_that_was_handed_over(federation, photos, tmp_path):
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors"]
    backbone = shutil.copytree(snapshot_download(BACKBONE, allow_patterns=files), tmp_path / "dino")
    open_to_containers(backbone)
    for site in federation.sites.values():
        shutil.copytree(backbone, site.folder / "config" / "backbones" / "dino")
        open_to_containers(site.folder / "config")
    federation.serve(photos)

    summary = federation.run(tmp_path / "run", backbone=backbone, backbone_size=112)

    print(f"photos: accuracy {summary['accuracy']:.3f}")
    assert summary["accuracy"] > 0.5  # of ten classes


def spellings(key_file):
    """A private key's secret number as bytes, in hex, and within base64 at any offset."""
    secret = load_ssh_private_key(key_file.read_bytes(), None).private_numbers().private_value
    raw = secret.to_bytes(48)
    within = (base64.b64encode(raw[start : start + 42]) for start in (1, 2, 3))
    return [raw[1:], raw[1:].hex().encode(), str(secret).encode(), *within]


def holds(content, needles):
    unwrapped = content.replace(b"\\n", b"").replace(b"\n", b"")
    return any(needle in content or needle in unwrapped for needle in needles)


def all_that_is_in(container):
    """Its root is read-only, so these are all the files that are not the image's; and its log."""
    assert inspect(container)["HostConfig"]["ReadonlyRootfs"]
    script = "find /party /tmp /dev/shm -type f -exec cat {} +; cat /proc/[0-9]*/environ; true"
    files = subprocess.check_output(["docker", "exec", container, "sh", "-c", script])
    return files + subprocess.check_output(["docker", "logs", container], stderr=subprocess.STDOUT)


def test_no_clients_private_key_has_come_to_the_coordinator(federation):
    """It comes last, so that it sees what the other tests' runs have left."""
    files = [*federation.fed.rglob("*"), *federation.mail.iterdir()]
    places = {str(path): path.read_bytes() for path in files if path.is_file()}
    places |= {part: all_that_is_in(federation.hub.id(part)) for part in PARTS}

    for site in federation.sites.values():
        needles = spellings(ClientFolder(site.folder).key)
        assert [place for place, content in places.items() if holds(content, needles)] == []
        assert holds(all_that_is_in(site.id()), needles)  # so the search can find one
