"""How long `fedsift doctor` takes to name each fault, as a whole command, on loopback.

The coordinator is a real one, with nginx; the proxy is tinyproxy.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import fedsift
from fedsift.deployment.folders import ClientFolder
from fedsift.deployment.keys import Authority, node_key_pair, read_authority
from fedsift.deployment.proxies import routed
from fedsift.simulation.superlink import free_port
from tests.diagnostics import servers
from tests.loopback import Loopback, set_client_options

TARGET_SECONDS = 15
Case = tuple[str | None, ClientFolder, Path, str]  # the right code, a folder, a shard, HTTPS_PROXY


def cases(site: Loopback, scratch: Path, stack: ExitStack) -> Iterator[Case]:
    hub, shard = site.coordinator, site.shards["north"]
    port = hub.manifest().port

    def copy(**options: object) -> ClientFolder:
        folder = ClientFolder(Path(tempfile.mkdtemp(dir=scratch)))
        shutil.copytree(site.folder("north") / "config", folder.config)
        set_client_options(folder.path, **options)
        return folder

    def dialling(handle: object) -> ClientFolder:
        return copy(coordinator=f"127.0.0.1:{stack.enter_context(servers.serving(handle))}")

    yield None, copy(), shard, ""
    (folder := copy()).settings_file.write_text("format = ")
    yield "config", folder, shard, ""
    cut = Path(shutil.copytree(shard, scratch / "cut", copy_function=shutil.copyfile))
    (cut / "inputs.npy").write_bytes(b"")
    yield "shard", copy(), cut, ""
    yield "backbone-missing", copy(backbones=["our-encoder"]), shard, ""
    yield "gpu-missing", copy(device="cuda:99"), shard, ""
    yield "name-unknown", copy(coordinator="hub..invalid:8443"), shard, ""  # no resolver is asked
    yield "port-closed", copy(coordinator=f"127.0.0.1:{free_port()}"), shard, ""
    dropping = stack.enter_context(servers.dropping())
    yield "port-blocked", copy(coordinator=f"127.0.0.1:{dropping}"), shard, ""
    proxy = stack.enter_context(servers.Tinyproxy(scratch, [443]))
    by_name = copy(coordinator=f"localhost:{port}")
    yield "proxy-login", by_name, shard, f"127.0.0.1:{proxy.port}"
    yield "proxy-forbids", by_name, shard, proxy.url
    (folder := copy()).authority.write_bytes(Authority().certificate)
    yield "wrong-authority", folder, shard, ""
    past = datetime.now(UTC) - timedelta(hours=1)
    old = read_authority(hub.authority_key).for_server(["127.0.0.1"], past)
    (pem := scratch / "old.pem").write_bytes(old.certificate + old.key)
    yield "certificate-expired", dialling(servers.bad_gateway(pem, pem)), shard, ""
    yield "clock", dialling(servers.bad_gateway(hub.certificate, hub.key, -60)), shard, ""
    (folder := copy()).key.write_bytes(node_key_pair()[0])
    yield "key-unknown", folder, shard, ""
    yield "no-http2", dialling(servers.without_http2(hub)), shard, ""
    yield "bundle-not-pinned", copy(bundles=["0" * 64]), shard, ""


def diagnose(folder: ClientFolder, shard: Path, proxy: str) -> tuple[str | None, float, float]:
    """Return the first fault's code, and the seconds on the clock and of the processor."""
    command = [sys.executable, "-m", "fedsift", "doctor", folder.path, "--shard", shard, "--json"]
    environment = routed(os.environ, None) | {"no_proxy": "", "HTTPS_PROXY": proxy}
    start, used = time.monotonic(), _processor_seconds()
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False).stdout
    failed = [each["code"] for each in json.loads(output)["checks"] if each["outcome"] == "failed"]
    return next(iter(failed), None), time.monotonic() - start, _processor_seconds() - used


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    is_met = True
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        scene = fedsift.build("digits", out=scratch / "scene", clients=2, samples=300)
        site = Loopback(scratch / "fed", {"north": scene / "client-0"}, scene / "test")
        stack.enter_context(site)
        print("| Fault | Named | Seconds | Processor seconds | Load |\n|---|---|---|---|---|")
        for code, *case in cases(site, scratch, stack):
            named, seconds, used = diagnose(*case)
            is_met &= named == code and seconds <= TARGET_SECONDS
            load = os.getloadavg()[0]
            print(f"| {code} | {named} | {seconds:.1f} | {used:.1f} | {load:.1f} |", flush=True)
        site.kill("coordinator")
        command = [
            sys.executable,
            "-m",
            "fedsift",
            "run",
            "--on",
            site.root,
            "--out",
            scratch / "r",
        ]
        start, used = time.monotonic(), _processor_seconds()
        subprocess.run(command, check=False)
        seconds, used = time.monotonic() - start, _processor_seconds() - used
        print(f"`run --on` gave up after {seconds:.1f} s, {used:.1f} s of them on the processor.")
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
