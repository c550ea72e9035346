"""An operator at the command line, for tests on processes and on containers alike."""

import json
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager

import fedsift
from fedsift.deployment.folders import LOOPBACK, CoordinatorFolder
from tests.loopback import wait_until_online
from tests.support import wait_until

COUNTING = "tests.deployment.plugins:Counting"
FOREVER = 100_000


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def fedsift_command(*words):
    return [sys.executable, "-m", "fedsift", *map(str, words)]


def enrol(root, name, folder):
    request = fedsift.provision_request(
        CoordinatorFolder.find(root).invitation, name=name, out=folder
    )
    fedsift.provision_approve(request, dir=root)
    return request


def rotate_key(root, folder):
    fedsift.provision_approve(fedsift.provision_renew(dir=folder), dir=root)
    fedsift.provision_renew(dir=folder, switch=True)


def replace_authority(site, names, then):
    """On a `Loopback` that is running. `then` is called for each client before it starts again."""
    invitation = fedsift.provision_renew(dir=site.root, new_authority=True)
    for name in names:
        site.kill(name)
        fedsift.provision_renew(dir=site.folder(name), invitation=invitation)
        then(name)
        site.start(name)
    wait_until_online(site.coordinator, set(names))
    fedsift.provision_renew(dir=site.root, switch=True)


def serves(coordinator, authority):
    """Whether the public port shows the folder's certificate. `authority` must vouch for it."""
    tls = ssl.create_default_context(cafile=authority)
    with (
        socket.create_connection((LOOPBACK, coordinator.manifest().port)) as plain,
        tls.wrap_socket(plain, server_hostname=LOOPBACK) as secure,
    ):
        shown = secure.getpeercert(binary_form=True)
    return shown == ssl.PEM_cert_to_DER_cert(coordinator.certificate.read_text())


class Watched:
    """A run in the background."""

    def __init__(self, process, out, log):
        self.process, self.out, self.log = process, out, log

    def rounds(self):
        path = self.out / "metrics.jsonl"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole_lines]

    def wait_for(self, condition, seconds=180):
        def holds():
            is_going = self.process.poll() is None
            time.sleep(0.1)
            if condition():
                return True
            assert is_going, self.log.read_text()
            return False

        wait_until(holds, seconds)

    def next_round(self, condition=lambda line: True):
        """Wait for a round, later than those so far, that meets `condition`."""
        done = len(self.rounds())
        self.wait_for(lambda: any(map(condition, self.rounds()[done:])))
        return next(filter(condition, self.rounds()[done:]))

    def seconds_until_left_out(self, name, fault):
        warning = f"{name} is left out"
        before, start = self.log.read_text().count(warning), time.monotonic()
        fault()
        self.wait_for(lambda: self.log.read_text().count(warning) > before, 30)
        return time.monotonic() - start


@contextmanager
def watched_run(on, out, **settings):
    log = out.with_suffix(".log")
    with log.open("wb") as file:
        command = fedsift_command("run", *flags(on=on, out=out, **settings))
        process = subprocess.Popen(command, stdout=file, stderr=file)
    try:
        yield Watched(process, out, log)
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(60)


def check_loss_and_return(run, name, fault, cure, size):
    """A client drops out of a chunked run of `Counting`, and later carries on from its state."""
    whole = run.next_round(lambda line: name in line["clients"])

    seconds = run.seconds_until_left_out(name, fault)
    print(f"{name} was left out after {seconds:.1f} s")
    assert seconds < 10
    without = run.next_round(lambda line: name in line["absent"])
    cure()
    start = time.monotonic()
    back = run.next_round(lambda line: name in line["clients"])
    print(f"{name} finished a round {time.monotonic() - start:.1f} s after the cure")

    earlier = run.rounds()[: back["round"] - 1]
    assert "lost its connection" in [line["absent"].get(name) for line in earlier]
    assert all((name in line["clients"]) != (name in line["absent"]) for line in earlier)
    assert without["samples"] >= whole["samples"] - size
    assert back["samples"] == whole["samples"]
    assert back["reports"][name]["visits"] > whole["reports"][name]["visits"]
